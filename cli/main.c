/* trainhooks: keeps a job alive, and shows what it did. It knows a job only through its folder. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "addresses.h"
#include "command.h"
#include "system/address.h"

static const command *const commands[] = {&run_command,     &stop_command,       &save_command,
                                          &status_command,  &watch_command,      &report_command,
                                          &export_command,  &send_command,       &verify_command,
                                          &weights_command, &test_resume_command};

static int print_overview(FILE *out, int code) {
    fprintf(
        out,
        "Keeps a training job alive, and shows what it did.\n\nusage: trainhooks COMMAND ...\n\n");
    for (size_t i = 0; i < TH_COUNT_OF(commands); i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it can't see into the table */
        fprintf(out, "  %-12s %s\n", commands[i]->name, commands[i]->summary);
    }
    fprintf(out, "\nExamples:\n");
    for (size_t i = 0; i < TH_COUNT_OF(commands); i++) {
        fprintf(out, "  %s\n", commands[i]->example);
    }
    fprintf(out, "\n`trainhooks COMMAND --help` tells more, and --version gives the version.\n");
    return code;
}

static int print_help(const command *chosen) {
    printf("usage: trainhooks %s%s %s\n\n%s.\n%s\n", chosen->name,
           chosen->flags[0].name ? " [OPTION...]" : "", chosen->words, chosen->summary,
           chosen->details);
    for (const flag *each = chosen->flags; each->name; each++) {
        char form[48];
        th_format(form, sizeof form, "%c%c%c --%s %s", each->letter ? '-' : ' ',
                  each->letter ? each->letter : ' ', each->letter ? ',' : ' ', each->name,
                  each->noun ? each->noun : "");
        printf("%s  %-28s %s\n", each == chosen->flags ? "\n" : "", form, each->help);
    }
    printf("\nExample:\n  %s\n", chosen->example);
    return EXIT_SUCCESS;
}

static int find_folder(const command *chosen, const char *typed, th_path *folder) {
    th_error error;
    if (!th_is_address(typed) || chosen == &send_command) {
        return read_path(typed, folder) ? EXIT_SUCCESS : EXIT_USAGE;
    }
    if (!th_clean_address(typed, folder, &error)) {
        return complain(EXIT_USAGE, "the address %s", error.message);
    }
    th_view_depth depth = chosen == &weights_command ? TH_VIEW_CHECKPOINTS : TH_VIEW_LOGS;
    depth = chosen == &stop_command || chosen == &save_command ? TH_VIEW_STATUS : depth;
    return open_address(typed, depth, folder, &error) ? EXIT_SUCCESS
                                                      : complain(EXIT_FAILURE, "%s", error.message);
}

static int run_on_folders(const command *chosen, arguments *given) {
    th_path *folders = allocate((size_t)given->count, sizeof *folders);
    int code = EXIT_SUCCESS;
    for (int i = 0; code == EXIT_SUCCESS && i < given->count; i++) {
        code = find_folder(chosen, given->words[i], &folders[i]);
        given->words[i] = folders[i].text;
    }
    code = code == EXIT_SUCCESS ? chosen->run(given) : code;
    close_addresses();
    free(folders);
    return code;
}

static int parse_and_run(const command *chosen, int count, char **words) {
    enum {
        FIRST_FLAG = 256
    };
    struct option options[MOST_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    th_buffer letters = {0};
    th_buffer_print(&letters, "%s:h", chosen->takes == TAKES_COMMAND ? "+" : "");
    for (int i = 0; chosen->flags[i].name; i++) {
        const flag *each = &chosen->flags[i];
        options[i + 1] = (struct option){each->name, each->noun != NULL, NULL,
                                         each->letter ? each->letter : FIRST_FLAG + i};
        th_buffer_print(&letters, "%.1s%s", &each->letter, each->letter && each->noun ? ":" : "");
    }
    arguments given = {0};
    int found = 0;
    while ((found = getopt_long(count, words, th_buffer_text(&letters), options, NULL)) != -1 &&
           found != 'h' && found != '?' && found != ':') {
        for (int i = 0; chosen->flags[i].name; i++) {
            given.values[i] = found != options[i + 1].val ? given.values[i] : optarg ? optarg : "";
        }
    }
    th_buffer_free(&letters);
    if (found != -1) {
        return found == 'h'
                   ? print_help(chosen)
                   : complain(EXIT_USAGE, "%s %s; see `trainhooks %s --help`", words[optind - 1],
                              found == ':' ? "needs a value" : "is not an option", chosen->name);
    }
    given.words = words + optind;
    given.count = count - optind;
    if (given.count == 0 || (given.count > 1 && chosen->takes == TAKES_ONE_FOLDER)) {
        return complain(EXIT_USAGE, "%s takes %s, as in: %s", chosen->name, chosen->words,
                        chosen->example);
    }
    return chosen->takes == TAKES_COMMAND ? chosen->run(&given) : run_on_folders(chosen, &given);
}

static const command *find_command(const char *name) {
    for (size_t i = 0; name && i < TH_COUNT_OF(commands); i++) {
        if (th_is_word(name, commands[i]->name)) {
            return commands[i];
        }
    }
    return NULL;
}

int main(int count, char **words) {
    th_guard_standard_descriptors();
    if (count < 2) {
        return print_overview(stderr, EXIT_USAGE);
    }
    if (th_matches("--version, -V, version", words[1])) {
        printf("trainhooks %s\n", th_version());
        return EXIT_SUCCESS;
    }
    if (th_matches("--help, -h, help", words[1])) {
        const command *topic = find_command(words[2]);
        return topic ? print_help(topic) : print_overview(stdout, EXIT_SUCCESS);
    }
    const command *chosen = find_command(words[1]);
    if (!chosen) {
        return complain(EXIT_USAGE, "\"%s\" is not a command; see `trainhooks --help`", words[1]);
    }
    int code = parse_and_run(chosen, count - 1, words + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        return complain(EXIT_FAILURE, "can't write to standard output");
    }
    return code;
}
