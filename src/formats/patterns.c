/* Lists of names with wildcards, such as "loss, grad*". */
#include <string.h>

#include <trainhooks/hook_support.h>

#include "system/text.h"

/* On a mismatch only the latest star takes another character, which keeps this quadratic. */
static bool entry_matches(const char *pattern, const char *end, const char *name) {
    const char *after_star = NULL;
    const char *star_took = NULL;
    while (pattern < end || (*name != '\0' && *name != '/')) {
        if (pattern < end && *pattern == '*') {
            after_star = ++pattern;
            star_took = name;
        } else if (pattern < end && *pattern == *name) {
            pattern++;
            name++;
        } else if (after_star && *star_took) {
            pattern = after_star;
            name = ++star_took;
        } else {
            return false;
        }
    }
    return true;
}

bool th_matches(const char *list, const char *name) {
    while (list && *list) {
        const char *start = th_skip_spaces(list);
        const char *comma = strchrnul(start, ',');
        const char *end = comma;
        while (end > start && th_is_space(end[-1])) {
            end--;
        }
        if (end > start && entry_matches(start, end, name)) {
            return true;
        }
        list = *comma ? comma + 1 : comma;
    }
    return false;
}
