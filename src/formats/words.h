/* The words of a name, however it is written: train_loss, Train/Loss or trainLoss. */
#ifndef TH_FORMATS_WORDS_H
#define TH_FORMATS_WORDS_H

#include <trainhooks/base.h>

#define TH_MOST_WORDS 12

/* In lower case. A longer word is cut, and of too many the last ones are kept. */
typedef struct th_words {
    char items[TH_MOST_WORDS][24];
    size_t count;
} th_words;

th_words th_words_of(const char *name, size_t length);

/* `list` is as for th_matches. */
size_t th_count_words_in(const th_words *words, const char *list);

#endif
