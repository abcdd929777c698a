#include "formats/words.h"

#include <string.h>

#include <trainhooks/hook_support.h>

#include "system/text.h"

static bool is_lower(char character) {
    return character >= 'a' && character <= 'z';
}

static char *add_word(th_words *words) {
    if (words->count == TH_MOST_WORDS) {
        memmove(words->items[0], words->items[1], --words->count * sizeof words->items[0]);
    }
    return memset(words->items[words->count++], 0, sizeof words->items[0]);
}

th_words th_words_of(const char *name, size_t length) {
    th_words words = {0};
    char *word = NULL;
    for (size_t i = 0; i < length; i++) {
        char letter = th_lower(name[i]);
        if (!is_lower(letter) && !th_is_digit(letter)) {
            word = NULL;
            continue;
        }
        if (!word || (letter != name[i] && is_lower(name[i - 1]))) {
            word = add_word(&words);
        }
        if (strlen(word) + 1 < sizeof words.items[0]) {
            word[strlen(word)] = letter;
        }
    }
    return words;
}

size_t th_count_words_in(const th_words *words, const char *list) {
    size_t count = 0;
    for (size_t i = 0; i < words->count; i++) {
        count += th_matches(list, words->items[i]);
    }
    return count;
}
