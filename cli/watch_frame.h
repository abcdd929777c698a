/* One screen of `trainhooks watch`, as lines that each fit the width. */
#ifndef TH_CLI_WATCH_FRAME_H
#define TH_CLI_WATCH_FRAME_H

#include "curves.h"

typedef struct screen {
    size_t columns;
    size_t rows;
    bool colour;
    bool unicode;
} screen;

/* Each line ends with a newline. `metric` may be NULL for the loss. */
void draw_frame(th_buffer *frame, screen size, const curves *data, const char *metric);

#endif
