#include "formats/display.h"

#include <math.h>
#include <stdlib.h>

#include "system/terminal.h"
#include "system/text.h"

void th_add_clock_text(th_buffer *text, double seconds, bool milliseconds) {
    /* Rounded first, so that 59.9996 carries into the minute. */
    long long ticks_a_second = milliseconds ? 1000 : 1;
    long long ticks = llround(fmin(fmax(seconds, 0), 1e15) * (double)ticks_a_second);
    long long whole = ticks / ticks_a_second;
    th_buffer_print(text, "%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
    if (milliseconds) {
        th_buffer_print(text, ".%03lld", ticks % 1000);
    }
}

void th_add_figure(th_buffer *text, double value) {
    if (!(fabs(value) >= 999.95 && fabs(value) < 1e12)) {
        th_buffer_print(text, "%.4g", isnan(value) ? fabs(value) : value);
        return;
    }
    char digits[32];
    size_t count = th_format(digits, sizeof digits, "%.0f", fabs(value));
    th_buffer_add_text(text, value < 0 ? "-" : "");
    for (size_t i = 0; i < count; i++) {
        th_buffer_add_text(text, i > 0 && (count - i) % 3 == 0 ? "," : "");
        th_buffer_add(text, &digits[i], 1);
    }
}

void th_add_byte_size(th_buffer *text, uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    while (amount >= 1024 && unit + 1 < TH_COUNT_OF(units)) {
        amount /= 1024;
        unit++;
    }
    th_buffer_print(text, "%.*f %s", unit > 0, amount, units[unit]);
}

bool th_read_value_format(const char *text, th_value_format *format) {
    text = th_skip_spaces(text);
    text += strspn(text, "{:");
    text += *text == '%' && text[1] != '\0';
    text += strspn(text, "0123456789");
    long precision = 6;
    if (*text == '.' && th_is_digit(text[1])) {
        char *end = NULL;
        precision = strtol(text + 1, &end, 10);
        text = end;
    }
    char letter = th_lower(*text);
    if (!letter || !strchr("feg%d", letter) || precision > 17) {
        return false;
    }
    text += text[1] == '}' ? 2 : 1;
    th_format(format->text, sizeof format->text, ":.%ld%c", letter == 'd' ? 0 : precision,
              letter == 'd' ? 'f' : letter);
    return *th_skip_spaces(text) == '\0';
}

static void add_formatted(th_buffer *text, const char *format, double value) {
    char *letter = NULL;
    int precision = (int)strtol(format + 2, &letter, 10);
    switch (*letter) {
    case 'e':
        th_buffer_print(text, "%.*e", precision, value);
        break;
    case 'g':
        th_buffer_print(text, "%.*g", precision, value);
        break;
    case '%':
        th_buffer_print(text, "%.*f%%", precision, 100 * value);
        break;
    default:
        th_buffer_print(text, "%.*f", precision, value);
    }
}

void th_add_value(th_buffer *text, const th_value *value) {
    const th_metric *metric = value->metric;
    if (metric->format && isfinite(value->value)) {
        add_formatted(text, metric->format, value->value);
    } else {
        th_add_figure(text, value->value);
    }
    if (metric->unit && metric->unit[0]) {
        th_buffer_add_text(text, " ");
        th_add_printable(text, metric->unit);
    }
}

void th_add_shell_word(th_buffer *text, const char *word) {
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@";
    if (word[0] && word[strspn(word, plain)] == '\0') {
        th_buffer_add_text(text, word);
        return;
    }
    th_buffer_add_text(text, "'");
    for (; *word; word++) {
        th_buffer_add(text, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    }
    th_buffer_add_text(text, "'");
}

void th_add_markdown_block(th_buffer *text, const char *content) {
    /* A fence longer than any run of backticks in the content can't be closed from inside. */
    size_t fence = 3;
    for (const char *run = strchr(content, '`'); run; run = strchr(run, '`')) {
        size_t length = strspn(run, "`");
        fence = length >= fence ? length + 1 : fence;
        run += length;
    }
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < fence; i++) {
            th_buffer_add_text(text, "`");
        }
        th_buffer_add_text(text, "\n");
        th_buffer_add_utf8(text, side == 0 ? content : "");
        th_buffer_add_text(text, "\n");
    }
}
