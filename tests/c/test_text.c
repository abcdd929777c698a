/* Numbers, durations, cadences and patterns, to and from text. */
#include <float.h>

#include "formats/cadence.h"
#include "formats/display.h"
#include "formats/number.h"
#include "harness.h"
#include "system/terminal.h"
#include "system/text.h"

static const char *text_of(double value) {
    static char text[TH_NUMBER_ROOM + 1];
    *th_write_double(text, value) = '\0';
    return text;
}

CASE(doubles_are_laid_out_as_python_does) {
    static const struct {
        double value;
        const char *text;
    } rows[] = {{100, "100.0"},
                {0.5, "0.5"},
                {1e-5, "1e-05"},
                {1e-4, "0.0001"},
                {1e16, "1e+16"},
                {1e15, "1000000000000000.0"},
                {-0.0, "-0.0"},
                {0.1, "0.1"},
                {-123.456, "-123.456"},
                {1e23, "1e+23"},
                {5e-324, "5e-324"},
                {DBL_MAX, "1.7976931348623157e+308"},
                {DBL_MIN, "2.2250738585072014e-308"},
                {NAN, "NaN"},
                {-INFINITY, "-Infinity"}};
    for (size_t i = 0; i < TH_COUNT_OF(rows); i++) {
        assert_string_equal(text_of(rows[i].value), rows[i].text);
    }
}

static int significant_digits(const char *text) {
    int count = 0;
    int zeros = 0;
    for (text += strcspn(text, "123456789"); *text && *text != 'e'; text++) {
        zeros += *text == '0';
        if (*text > '0') {
            count += zeros + 1;
            zeros = 0;
        }
    }
    return count;
}

static void check_shortest_round_trip(double value) {
    if (!isfinite(value) || value == 0) {
        return;
    }
    const char *text = text_of(value);
    assert_true(strtod(text, NULL) == value);
    char shorter[64];
    int digits = significant_digits(text);
    snprintf(shorter, sizeof shorter, "%.*e", digits > 1 ? digits - 2 : 0, value);
    if (digits > 1 && strtod(shorter, NULL) == value) {
        FAIL("%s could be %s", text, shorter);
    }
}

CASE(doubles_read_back_and_have_no_digit_to_spare) {
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        uint64_t bits = next_random(&seed);
        double value = 0;
        memcpy(&value, &bits, sizeof value);
        check_shortest_round_trip(value);
        check_shortest_round_trip((double)(bits % 100000) / 1000);
        check_shortest_round_trip((float)(bits >> 11) * 0x1p-50F);
    }
    for (int exponent = -1074; exponent <= 1023; exponent++) {
        double power = ldexp(1, exponent);
        check_shortest_round_trip(power);
        check_shortest_round_trip(nextafter(power, 0));
        check_shortest_round_trip(nextafter(power, INFINITY));
    }
}

CASE(so_do_floats) {
    uint64_t seed = 6;
    for (int i = 0; i < 100000; i++) {
        uint32_t bits = (uint32_t)next_random(&seed) & (i % 8 ? UINT32_MAX : 0xFF800001U);
        float value = 0;
        char text[TH_NUMBER_ROOM];
        char shorter[64];
        memcpy(&value, &bits, sizeof value);
        *th_write_float(text, value) = '\0';
        int digits = significant_digits(text);
        snprintf(shorter, sizeof shorter, "%.*e", digits > 1 ? digits - 2 : 0, value);
        assert_true(isnan(value) || strtof(text, NULL) == value);
        assert_true(!isfinite(value) || digits <= 1 || strtof(shorter, NULL) != value);
    }
}

CASE(integers_match_printf) {
    uint64_t seed = 2;
    for (int i = 0; i < 20000; i++) {
        int64_t value = i == 0 ? INT64_MIN : (int64_t)next_random(&seed) >> i % 64;
        char ours[TH_NUMBER_ROOM];
        char theirs[TH_NUMBER_ROOM];
        *th_write_integer(ours, value) = '\0';
        snprintf(theirs, sizeof theirs, "%lld", (long long)value);
        assert_string_equal(ours, theirs);
    }
}

CASE(durations_as_people_write_them) {
    static const struct {
        const char *text;
        double seconds;
    } rows[] = {{"1.5h", 5400},
                {"2H", 7200},
                {"500ms", 0.5},
                {"1w", 604800},
                {"1 day, 2 hours", 93600},
                {"1-00:30:00", 88200},
                {" 30 sec ", 30},
                {"1h30m", 5400},
                {"1 hour and 5 Minutes", 3900},
                {"48:00:00", 172800},
                {".5 m", 30},
                {"1e3s", 1000},
                {"10m\r\n", 600}};
    for (size_t i = 0; i < TH_COUNT_OF(rows); i++) {
        int64_t nanoseconds = 0;
        assert_true(th_parse_duration(rows[i].text, &nanoseconds));
        assert_near((double)nanoseconds / 1e9, rows[i].seconds);
    }
}

CASE(unclear_durations_are_refused) {
    static const char *const rows[] = {"",      "h",      "10:30",     "1,5h",    "-5s",
                                       "0s",    "1h30",   "5 parsecs", "1e99h",   "inf s",
                                       "0x10s", "1.2.3s", "1-2",       "1:2:3:4", "2 months"};
    int64_t nanoseconds = 0;
    th_error error;
    for (size_t i = 0; i < TH_COUNT_OF(rows); i++) {
        assert_false(th_read_duration(rows[i], &nanoseconds, &error));
        assert_has(error.message, "1h30m");
    }
    assert_false(th_read_duration("90", &nanoseconds, &error));
    assert_has(error.message, "90 needs a unit");
}

CASE(cadences_as_people_write_them) {
    static const struct {
        const char *text;
        th_cadence cadence;
    } rows[] = {{"100", {TH_CADENCE_STEPS, 100}},
                {"10 Steps", {TH_CADENCE_STEPS, 10}},
                {"every 1k steps", {TH_CADENCE_STEPS, 1000}},
                {"1_000steps", {TH_CADENCE_STEPS, 1000}},
                {"2epochs", {TH_CADENCE_EPOCHS, 2}},
                {"Every epoch", {TH_CADENCE_EPOCHS, 1}},
                {"30s", {TH_CADENCE_TIME, 30000000000}},
                {"every minute", {TH_CADENCE_TIME, 60000000000}},
                {" NEVER ", {TH_CADENCE_NEVER, 0}},
                {"end", {TH_CADENCE_END, 0}}};
    static const char *const bad[] = {"",         "0",     "-1",   "2.5 steps", "0.5 epochs",
                                      "10 stepz", "1,000", "1e30", "every"};
    th_cadence cadence;
    th_error error;
    for (size_t i = 0; i < TH_COUNT_OF(rows); i++) {
        assert_true(th_read_cadence(rows[i].text, &cadence, &error));
        assert_int_equal(cadence.unit, rows[i].cadence.unit);
        assert_int_equal(cadence.amount, rows[i].cadence.amount);
    }
    for (size_t i = 0; i < TH_COUNT_OF(bad); i++) {
        assert_false(th_read_cadence(bad[i], &cadence, &error));
        assert_has(error.message, "100 steps");
    }
}

static void expect_text(th_buffer *text, const char *expected) {
    assert_string_equal(th_buffer_text(text), expected);
    th_buffer_free(text);
}

CASE(clock_text_carries) {
    th_buffer text = {0};
    th_add_clock_text(&text, 59.9996, true);
    expect_text(&text, "0:01:00.000");
    th_add_clock_text(&text, 5.25, true);
    expect_text(&text, "0:00:05.250");
    th_add_clock_text(&text, 359999.6, false);
    expect_text(&text, "100:00:00");
}

CASE(values_take_their_format_and_unit) {
    static const char *const rows[][2] = {{".3f", "0.125 x"},
                                          {"{:.1%}", "12.5% x"},
                                          {"%8.1e", "1.2e-01 x"},
                                          {":.2G", "0.12 x"},
                                          {"d", "0 x"}};
    th_value_format format;
    for (size_t i = 0; i < TH_COUNT_OF(rows); i++) {
        th_buffer text = {0};
        assert_true(th_read_value_format(rows[i][0], &format));
        th_add_value(&text, &(th_value){&TH_METRIC(.unit = "x", .format = format.text), 0.125});
        expect_text(&text, rows[i][1]);
    }
    assert_false(th_read_value_format("%s", &format));
    assert_false(th_read_value_format("%n%f", &format));
    assert_false(th_read_value_format(".999f", &format));
}

CASE(text_stays_text) {
    th_buffer text = {0};
    th_add_printable(&text, "a\033[2J\n\xc2\x9b\xff\xc3\xa9");
    expect_text(&text, "a\\x1b[2J\\n\\xc2\\x9b\\xff\xc3\xa9");
    th_add_shell_word(&text, "my run's $HOME");
    expect_text(&text, "'my run'\\''s $HOME'");
    th_add_markdown_block(&text, "```\n# x");
    expect_text(&text, "````\n```\n# x\n````\n\n");
    assert_false(th_is_utf8("\xc0\x80"));
    assert_false(th_is_utf8("\xed\xa0\x80"));
    assert_true(th_is_utf8("\xf0\x9f\x94\xa5"));
}

CASE(lists_of_names) {
    assert_true(th_matches(" loss , grad* ", "loss"));
    assert_true(th_matches("loss,grad*", "gradient/0"));
    assert_true(th_matches("grad", "grad/0"));
    assert_true(th_matches("*.bias", "layer/1.bias"));
    assert_false(th_matches("loss", "loss2"));
    assert_false(th_matches("loss", "eval/loss"));
    assert_false(th_matches(",,", "/"));
    assert_false(th_matches(NULL, "loss"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(doubles_are_laid_out_as_python_does),
        TEST(doubles_read_back_and_have_no_digit_to_spare),
        TEST(so_do_floats),
        TEST(integers_match_printf),
        TEST(durations_as_people_write_them),
        TEST(unclear_durations_are_refused),
        TEST(cadences_as_people_write_them),
        TEST(clock_text_carries),
        TEST(values_take_their_format_and_unit),
        TEST(text_stays_text),
        TEST(lists_of_names),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
