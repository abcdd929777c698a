/* Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research), from its gzipped IDX files. */
#ifndef IMAGES_H
#define IMAGES_H

#include <stdbool.h>
#include <stdint.h>

#include "../mlp.h"

enum {
    PIXELS = 28 * 28,
    CLASSES = 10,
    TRAINING_IMAGES = 60000,
    TEST_IMAGES = 10000
};

extern const char *const class_names[CLASSES];

typedef struct images {
    unsigned char *pixels;
    unsigned char *labels;
} images;

/* `part` is "train" or "t10k". Free the set whatever the result. */
bool read_images(images *set, const char *folder, const char *part, size_t count);
void free_images(images *set);

/* Puts one image in a row of the model's batch. */
void load_row(mlp *model, size_t row, const images *set, int64_t index);

#endif
