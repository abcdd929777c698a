/* The shortest decimal is found by Giulietti's Schubfach method: scale the double and the two ends
 * of its rounding interval by one power of ten, chosen so that the interval holds at most one
 * multiple of ten and at least one integer, and take the best of those. */
#include "formats/number.h"

#include <math.h>
#include <pthread.h>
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
static inline uint64_t scale(uint128 power, uint64_t value, bool is_float) {
    if (is_float) { /* the power's upper half, rounded up, is enough for so few bits */
        uint128 product = (uint128)((uint64_t)(power >> 64) + ((uint64_t)power != 0)) * value;
        return (uint64_t)(product >> 64) | ((uint64_t)product >> 32 > 1);
    }
    uint128 low = (uint128)(uint64_t)power * value;
    uint128 high = (power >> 64) * value + (low >> 64);
    return (uint64_t)(high >> 64) | ((uint64_t)high > 1);
}

typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

/* All three are in quarters. Written without branches, since each would be a coin toss. */
static uint64_t best_between(uint64_t lower, uint64_t value, uint64_t upper) {
    uint64_t below = value / 4;
    uint64_t ten_below = below / 10 * 10;
    uint64_t ten_below_fits = lower <= 4 * ten_below;
    uint64_t ten_above_fits = 4 * (ten_below + 10) <= upper;
    uint64_t takes_ten = (ten_below_fits ^ ten_above_fits) & (below >= 10);

    uint64_t below_fits = lower <= 4 * below;
    uint64_t above_fits = 4 * (below + 1) <= upper;
    uint64_t above_is_nearer = value + below % 2 > 4 * below + 2; /* a tie goes to the even one */
    uint64_t takes_above = above_fits & (above_is_nearer | (below_fits ^ 1));
    return takes_ten * (ten_below + 10 * ten_above_fits) + (1 - takes_ten) * (below + takes_above);
}

/* The fields of a positive, finite number, and the size of its type. */
typedef struct binary {
    uint64_t fraction;
    int biased;
    int fraction_bits;
    int bias;
} binary;

static inline decimal shortest_decimal(binary number, bool is_float) {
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
    uint64_t lower = scale(power, (4 * significand - 2 + narrow) << shift, is_float) + odd;
    uint64_t value = scale(power, (4 * significand) << shift, is_float);
    uint64_t upper = scale(power, (4 * significand + 2) << shift, is_float) - odd;
    return (decimal){best_between(lower, value, upper), exponent};
}

static const uint64_t tens[] = {1,
                                10,
                                100,
                                1000,
                                10000,
                                100000,
                                1000000,
                                10000000,
                                100000000,
                                1000000000,
                                10000000000,
                                100000000000,
                                1000000000000,
                                10000000000000,
                                100000000000000,
                                1000000000000000,
                                10000000000000000,
                                100000000000000000,
                                1000000000000000000,
                                10000000000000000000U};

#define EIGHT_DIGITS UINT64_C(100000000)
#define ZEROS UINT64_C(0x3030303030303030)

/* Splits a number below 10^8 into its eight digits at once, a byte each, the first one lowest. */
static uint64_t split_digits(uint64_t value) {
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x0000007F0000007F);
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t whole_tens = (twos * 103 >> 10) & UINT64_C(0x000F000F000F000F);
    return whole_tens | (twos - 10 * whole_tens) << 8;
}

static void write_split(char *out, uint64_t digits) {
    uint64_t text = digits | ZEROS;
    memcpy(out, &text, sizeof text);
}

static int digit_count(uint64_t value) {
    int guess = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; /* bits times log10(2) */
    return guess + ((value | 1) >= tens[guess]);
}

char *th_write_digits(char *out, uint64_t value, int digits) {
    write_split(out, split_digits(value) >> 8 * (8 - digits));
    return out + digits;
}

char *th_write_integer(char *out, int64_t value) {
    uint64_t size = (uint64_t)value;
    if (value < 0) {
        *out++ = '-';
        size = -size;
    }
    int count = digit_count(size);
    while (count > 8) {
        int rest = (count - 1) / 8 * 8;
        out = th_write_digits(out, size / tens[rest], count - rest);
        size %= tens[rest];
        count = rest;
    }
    return th_write_digits(out, size, count);
}

/* Exactly 17 digits, in two parts. A float has only zeros in the second. */
typedef struct seventeen {
    uint64_t first_nine;
    uint64_t last_eight;
} seventeen;

/* Returns how many are left without the zeros at the end. `head` gets the first eight as text. */
static inline int write_seventeen(char *out, seventeen digits, uint64_t *head) {
    uint64_t first = digits.first_nine / EIGHT_DIGITS;
    uint64_t middle = split_digits(digits.first_nine % EIGHT_DIGITS);
    uint64_t last = split_digits(digits.last_eight);
    *head = first | middle << 8 | ZEROS;
    out[0] = (char)('0' + first);
    write_split(out + 1, middle);
    write_split(out + 9, last);
    if (last != 0) {
        return 17 - __builtin_clzll(last) / 8;
    }
    return middle != 0 ? 9 - __builtin_clzll(middle) / 8 : 1;
}

static char *write_scientific(char *out, seventeen digits, int exponent) {
    uint64_t head = 0;
    int count = write_seventeen(out + 1, digits, &head);
    out[0] = (char)head;
    out[1] = '.';
    out += count > 1 ? count + 1 : 1;
    *out++ = 'e';
    *out++ = exponent < 0 ? '-' : '+';
    int size = exponent < 0 ? -exponent : exponent;
    return th_write_digits(out, (uint64_t)size, size < 100 ? 2 : 3);
}

/* `point` is how many of the digits stand before the decimal point. */
static inline char *write_plain(char *out, seventeen digits, int point) {
    uint64_t head = 0;
    if (point <= 0) {
        write_split(out, 0);
        out[1] = '.';
        out += 2 - point;
        return out + write_seventeen(out, digits, &head);
    }
    int count = write_seventeen(out + 1, digits, &head);
    /* The whole part is written again, a place further left. That needs no load of fresh stores. */
    if (point < 8) {
        uint64_t whole = (UINT64_C(1) << 8 * point) - 1;
        uint64_t text = (head & whole) | (uint64_t)'.' << 8 * point | (head & ~whole) << 8;
        memcpy(out, &text, sizeof text);
    } else {
        memcpy(out, &head, sizeof head);
        for (int i = 8; i < point; i++) {
            out[i] = out[i + 1];
        }
        out[point] = '.';
    }
    return out + (count > point ? count + 1 : point + 2);
}

static inline seventeen fill_with_zeros(uint64_t digits, int count, bool is_float) {
    if (is_float) {
        return (seventeen){digits * tens[9 - count], 0};
    }
    uint64_t filled = digits * tens[17 - count];
    return (seventeen){filled / EIGHT_DIGITS, filled % EIGHT_DIGITS};
}

static char *write_word(char *out, const char *word) {
    return mempcpy(out, word, strlen(word));
}

static inline binary split_number(double positive, bool is_float) {
    uint64_t bits = 0;
    float single = is_float ? (float)positive : 0;
    int fraction_bits = is_float ? 23 : 52;
    memcpy(&bits, is_float ? (void *)&single : (void *)&positive,
           is_float ? sizeof single : sizeof positive);
    return (binary){bits & ((UINT64_C(1) << fraction_bits) - 1), (int)(bits >> fraction_bits),
                    fraction_bits, is_float ? 127 : 1023};
}

static inline char *write_number(char *out, double value, bool is_float) {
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
    decimal number = shortest_decimal(split_number(value, is_float), is_float);
    int count = digit_count(number.digits);
    int point = count + number.exponent;
    seventeen digits = fill_with_zeros(number.digits, count, is_float);
    if (point < -3 || point > 16) {
        return write_scientific(out, digits, point - 1);
    }
    return write_plain(out, digits, point);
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
