#include "options/parameters.h"

#include <math.h>
#include <stdlib.h>

#include <trainhooks/metrics.h>

#include "formats/crc.h"
#include "formats/number.h"
#include "formats/secrets.h"
#include "options/table.h"
#include "system/files.h"
#include "system/text.h"

#define MOST_TEXT_BYTES ((size_t)64 << 10)
#define MOST_BYTES ((size_t)4 << 20)

static json_t *masked_text(const char *text) {
    th_buffer masked = {0};
    th_add_masked(&masked, text);
    json_t *value = th_json_text(th_buffer_text(&masked));
    th_buffer_free(&masked);
    return value;
}

static json_t *value_of(const char *name, double number, const char *text) {
    /* A flag such as use_auth_token, or a token that is not set, gives nothing away. */
    bool is_blank = text && (!text[0] || th_is_word(text, "none") || th_is_word(text, "true") ||
                             th_is_word(text, "false"));
    if (!is_blank && th_names_secret(name, strlen(name), !text)) {
        return json_string(TH_MASK);
    }
    if (text) {
        return masked_text(text);
    }
    char word[TH_NUMBER_ROOM];
    *th_write_double(word, number) = '\0';
    return isfinite(number) ? json_real(number) : json_string(word);
}

bool th_set_parameter(th_parameters *parameters, const char *name, double number, const char *text,
                      th_error *error) {
    size_t bytes = text ? strlen(text) : 0;
    parameters->bytes += bytes;
    if (json_object_size(parameters->values) == TH_MAX_METRICS || bytes > MOST_TEXT_BYTES ||
        parameters->bytes > MOST_BYTES) {
        return th_set_error(error,
                            "the hyperparameter \"%.200s\" passes the limit of %d, of 64 KiB each "
                            "and 4 MiB in all; use th_text",
                            name, TH_MAX_METRICS);
    }
    parameters->values = parameters->values ? parameters->values : json_object();
    json_object_set_new(parameters->values, name, value_of(name, number, text));
    return true;
}

/* A batch script that passes the job's id is still the same command when it is submitted again. */
static uint32_t hash_word(uint32_t crc, const char *word) {
    static const char *const names[] = {"SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID",
                                        "LSB_JOBID", "JOB_ID"};
    for (const char *next = word; *next;) {
        size_t id_length = 0;
        for (size_t i = 0;
             i < TH_COUNT_OF(names) && !id_length && (next == word || !th_is_digit(next[-1]));
             i++) {
            const char *id = getenv(names[i]);
            size_t length = id ? strlen(id) : 0;
            id_length = length > 0 && strncmp(next, id, length) == 0 && !th_is_digit(next[length])
                            ? length
                            : 0;
        }
        crc = id_length ? crc : th_crc(crc, next, 1);
        next += id_length ? id_length : 1;
    }
    return th_crc(crc, "", 1);
}

void th_hash_command(th_parameters *parameters, const char *words, size_t bytes) {
    th_buffer line = {0};
    if (words) {
        th_buffer_add(&line, words, bytes);
    } else {
        th_read_file("/proc/self/cmdline", MOST_BYTES, &line);
    }
    const char *start = th_buffer_text(&line);
    const char *slash = strrchr(start, '/'); /* a scheduler may run a copy of the program */
    uint32_t crc = 0;
    for (const char *word = slash ? slash + 1 : start; word < start + line.length;
         word += strlen(word) + 1) {
        crc = hash_word(crc, word);
    }
    th_format(parameters->command, sizeof parameters->command, "%08x", (unsigned)crc);
    th_buffer_free(&line);
}

json_t *th_describe_options(const th_options *options) {
    json_t *all = json_object();
    for (const th_option *option = th_option_table; option->name; option++) {
        th_buffer json = {0};
        if (th_option_json(option, options, &json)) {
            json_object_set_new(
                all, option->name,
                th_json_parse(json.data, json.length, JSON_DECODE_ANY, &(th_error){""}));
        }
        th_buffer_free(&json);
    }
    return all;
}

void th_add_parameter_value(th_buffer *text, const json_t *value) {
    if (json_is_real(value)) {
        th_add_json_number(text, json_real_value(value));
    } else {
        th_json_add(text, value, JSON_ENSURE_ASCII);
    }
}

void th_add_parameters(th_buffer *text, json_t *values) {
    const char *name = NULL;
    json_t *value = NULL;
    const char *gap = "";
    th_buffer_add_text(text, "{");
    json_object_foreach(values, name, value) {
        th_buffer_add_text(text, gap);
        th_json_add_text(text, name);
        th_buffer_add_text(text, ": ");
        th_add_parameter_value(text, value);
        gap = ", ";
    }
    th_buffer_add_text(text, "}");
}
