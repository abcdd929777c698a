/* An environment, as lines of NAME=VALUE. A place that is accepted is a possible one. */
#include <unistd.h>

#include "fuzz.h"
#include "system/launcher.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = as_text(data, size);
    char *variables[32] = {0};
    char *rest = text;
    for (size_t i = 0; i + 1 < sizeof variables / sizeof *variables; i++) {
        variables[i] = strtok_r(i == 0 ? text : NULL, "\n", &rest);
    }
    char **before = environ;
    th_topology place = {0};
    th_error error;
    environ = variables;
    bool accepted = th_read_launcher(&place, &error);
    environ = before;
    require(!accepted || (place.rank >= 0 && place.rank < place.ranks));
    free(text);
    return 0;
}
