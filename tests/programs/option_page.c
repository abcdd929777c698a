/* Prints the option table as docs/options.md has it. */
#include <stdio.h>

#include "options/table.h"

int main(void) {
    static const char *const types[] = {"text", "choice",    "cadence",  "duration",
                                        "text", "count",     "count",    "number",
                                        "flag", "code only", "code only"};
    printf("| Option | Type | Default | Meaning |\n|---|---|---|---|\n");
    for (const th_option *option = th_option_table; option->name; option++) {
        const char *quote = option->fallback ? "`" : "";
        printf("| `%s` | %s | %s%s%s | %s |\n", option->name, types[option->type], quote,
               option->fallback ? option->fallback : "unset", quote, option->help);
    }
    return 0;
}
