#include "images.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

const char *const class_names[CLASSES] = {"T-shirt", "trousers", "pullover", "dress", "coat",
                                          "sandal",  "shirt",    "sneaker",  "bag",   "ankle boot"};

static unsigned char *read_idx(const char *path, unsigned char dimensions, size_t bytes) {
    unsigned char header[16];
    int header_bytes = 4 + 4 * dimensions;
    unsigned char *data = malloc(bytes);
    gzFile file = gzopen(path, "rb");
    bool whole = data && file && gzread(file, header, (unsigned)header_bytes) == header_bytes &&
                 header[3] == dimensions && gzread(file, data, (unsigned)bytes) == (int)bytes;
    if (gzclose(file) != Z_OK || !whole) {
        free(data);
        return NULL;
    }
    return data;
}

bool read_images(images *set, const char *folder, const char *part, size_t count) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-images-idx3-ubyte.gz", folder, part);
    set->pixels = read_idx(path, 3, count * PIXELS);
    snprintf(path, sizeof path, "%s/%s-labels-idx1-ubyte.gz", folder, part);
    set->labels = read_idx(path, 1, count);
    bool valid = set->pixels && set->labels;
    for (size_t i = 0; valid && i < count; i++) {
        valid = set->labels[i] < CLASSES;
    }
    return valid;
}

void free_images(images *set) {
    free(set->pixels);
    free(set->labels);
}

void load_row(mlp *model, size_t row, const images *set, int64_t index) {
    const float mean = 73;
    const float deviation = 90;
    const unsigned char *pixels = set->pixels + index * PIXELS;
    float *inputs = model->inputs + row * PIXELS;
    for (size_t i = 0; i < PIXELS; i++) {
        inputs[i] = ((float)pixels[i] - mean) * (1 / deviation);
    }
    model->labels[row] = set->labels[index];
}
