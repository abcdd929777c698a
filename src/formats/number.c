/* The shortest decimal is found by Giulietti's Schubfach method: scale the double and the two ends
 * of its rounding interval by one power of ten, chosen so that the interval holds at most one
 * multiple of ten and at least one integer, and take the best of those. */
#include "formats/number.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

__extension__ typedef unsigned __int128 uint128;

enum {
    LOWEST_POWER = -292,
    HIGHEST_POWER = 324,
    WORDS = 40 /* 2^1279 / 10^292 still has more than 128 bits, and 10^324 fits */
};

/* The leading 128 bits of each power of ten, rounded up. */
static uint128 powers[HIGHEST_POWER - LOWEST_POWER + 1];
static pthread_once_t powers_made = PTHREAD_ONCE_INIT;

static bool bit_at(const uint32_t *words, int position) {
    return position >= 0 && (words[position / 32] >> (position % 32) & 1U);
}

static uint128 leading_bits(const uint32_t *words) {
    int word = WORDS - 1;
    while (words[word] == 0) {
        word--;
    }
    int top = word * 32 + 31 - __builtin_clz(words[word]);
    uint128 bits = 0;
    for (int position = top; position > top - 128; position--) {
        bits = bits << 1 | bit_at(words, position);
    }
    return bits;
}

static void multiply_by_ten(uint32_t *words) {
    uint64_t carry = 0;
    for (int i = 0; i < WORDS; i++) {
        carry += (uint64_t)words[i] * 10;
        words[i] = (uint32_t)carry;
        carry >>= 32;
    }
}

static void divide_by_ten(uint32_t *words) {
    uint64_t remainder = 0;
    for (int i = WORDS - 1; i >= 0; i--) {
        remainder = remainder << 32 | words[i];
        words[i] = (uint32_t)(remainder / 10);
        remainder %= 10;
    }
}

static void make_powers(void) {
    const int last_exact_power = 55; /* 5^55 is the last that fits in 128 bits */
    uint32_t words[WORDS] = {1};
    for (int power = 0; power <= HIGHEST_POWER; power++) {
        powers[power - LOWEST_POWER] = leading_bits(words) + (power > last_exact_power);
        multiply_by_ten(words);
    }
    memset(words, 0, sizeof words);
    words[WORDS - 1] = UINT32_C(1) << 31;
    for (int power = -1; power >= LOWEST_POWER; power--) {
        divide_by_ten(words);
        powers[power - LOWEST_POWER] = leading_bits(words) + 1;
    }
}

/* The product's whole part, made odd if there was a fraction, so that comparisons stay exact. */
static uint64_t scale(uint128 power, uint64_t value) {
    uint128 low = (uint128)(uint64_t)power * value;
    uint128 high = (power >> 64) * value + (low >> 64);
    return (uint64_t)(high >> 64) | ((uint64_t)high > 1);
}

typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

/* All three are in quarters. */
static uint64_t best_between(uint64_t lower, uint64_t value, uint64_t upper) {
    uint64_t below = value / 4;
    uint64_t ten_below = below / 10 * 10;
    bool ten_above_fits = 4 * (ten_below + 10) <= upper;
    if (below >= 10 && (lower <= 4 * ten_below) != ten_above_fits) {
        return ten_above_fits ? ten_below + 10 : ten_below;
    }
    bool above_is_nearer = value + below % 2 > 4 * below + 2; /* a tie goes to the even one */
    return below + (4 * (below + 1) <= upper && (above_is_nearer || lower > 4 * below));
}

/* The fields of a positive, finite number, and the size of its type. */
typedef struct binary {
    uint64_t fraction;
    int biased;
    int fraction_bits;
    int bias;
} binary;

static decimal shortest_decimal(binary number) {
    uint64_t fraction = number.fraction;
    int biased = number.biased;
    uint64_t significand = biased ? fraction | UINT64_C(1) << number.fraction_bits : fraction;
    int binary_exponent = (biased ? biased : 1) - number.bias - number.fraction_bits;

    /* Below a power of two, doubles lie twice as close. The constants are log10(2), log10(4/3) and
     * log2(10) in fixed point. */
    bool narrow = fraction == 0 && biased > 1;
    int exponent = (binary_exponent * 1262611 - (narrow ? 524031 : 0)) >> 22;
    int shift = binary_exponent + ((-exponent * 1741647) >> 19) + 1;
    uint128 power = powers[-exponent - LOWEST_POWER];

    /* A reader rounds ties to even, so only an even significand owns its interval's ends. */
    uint64_t odd = significand % 2;
    uint64_t lower = scale(power, (4 * significand - 2 + narrow) << shift) + odd;
    uint64_t value = scale(power, (4 * significand) << shift);
    uint64_t upper = scale(power, (4 * significand + 2) << shift) - odd;
    return (decimal){best_between(lower, value, upper), exponent};
}

char *th_write_digits(char *out, uint64_t value, int least) {
    char digits[20];
    char *end = digits + sizeof digits;
    char *first = end;
    for (; value > 0 || end - first < least; value /= 10) {
        *--first = (char)('0' + value % 10);
    }
    return mempcpy(out, first, (size_t)(end - first));
}

char *th_write_integer(char *out, int64_t value) {
    if (value < 0) {
        *out++ = '-';
    }
    return th_write_digits(out, value < 0 ? -(uint64_t)value : (uint64_t)value, 1);
}

/* `point` is how many of the digits stand before the decimal point. Zeros are added to reach it. */
static char *write_with_point(char *out, const char *digits, int count, int point) {
    for (int i = point > 0 ? 0 : point - 1; i < count || i <= point; i++) {
        if (i == point) {
            *out++ = '.';
        }
        *out++ = (char)(i >= 0 && i < count ? digits[i] : '0');
    }
    return out;
}

static char *write_decimal(char *out, decimal number) {
    char digits[20];
    for (; number.digits % 10 == 0; number.digits /= 10) {
        number.exponent++;
    }
    int count = (int)(th_write_digits(digits, number.digits, 1) - digits);
    int point = count + number.exponent;
    if (point >= -3 && point <= 16) {
        return write_with_point(out, digits, count, point);
    }
    out = count > 1 ? write_with_point(out, digits, count, 1) : mempcpy(out, digits, 1);
    out = mempcpy(out, point > 0 ? "e+" : "e-", 2);
    return th_write_digits(out, (uint64_t)abs(point - 1), 2);
}

static char *write_word(char *out, const char *word) {
    return mempcpy(out, word, strlen(word));
}

static binary split_number(double positive, bool is_float) {
    uint64_t bits = 0;
    float single = is_float ? (float)positive : 0;
    int fraction_bits = is_float ? 23 : 52;
    memcpy(&bits, is_float ? (void *)&single : (void *)&positive,
           is_float ? sizeof single : sizeof positive);
    return (binary){bits & ((UINT64_C(1) << fraction_bits) - 1), (int)(bits >> fraction_bits),
                    fraction_bits, is_float ? 127 : 1023};
}

static char *write_number(char *out, double value, bool is_float) {
    if (isnan(value)) {
        return write_word(out, "NaN");
    }
    if (signbit(value)) {
        *out++ = '-';
        value = -value;
    }
    if (isinf(value) || value == 0) {
        return write_word(out, value == 0 ? "0.0" : "Infinity");
    }
    pthread_once(&powers_made, make_powers);
    return write_decimal(out, shortest_decimal(split_number(value, is_float)));
}

char *th_write_double(char *out, double value) {
    return write_number(out, value, false);
}

char *th_write_float(char *out, float value) {
    return write_number(out, value, true);
}

char *th_write_json_number(char *out, double value) {
    if (isfinite(value)) {
        return th_write_double(out, value);
    }
    *out++ = '"';
    out = th_write_double(out, value);
    *out++ = '"';
    return out;
}

void th_add_json_number(th_buffer *text, double value) {
    char digits[TH_NUMBER_ROOM];
    th_buffer_add(text, digits, (size_t)(th_write_json_number(digits, value) - digits));
}
