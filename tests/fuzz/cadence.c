/* Text as a cadence, a duration, a count and a real number. What is accepted is in range. */
#include <math.h>

#include "formats/cadence.h"
#include "fuzz.h"
#include "system/clock.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = as_text(data, size);
    th_error error;
    th_cadence cadence;
    int64_t whole = 0;
    double real = 0;
    require(!th_read_cadence(text, &cadence, &error) || cadence.unit <= TH_CADENCE_END ||
            cadence.amount > 0);
    require(!th_read_duration(text, &whole, &error) ||
            (whole > 0 && whole / TH_SECOND <= INT64_C(100) * 366 * 86400));
    require(!th_read_count(text, TH_MAX_COUNT, &whole, &error) ||
            (whole >= 0 && whole <= TH_MAX_COUNT));
    require(!th_read_real(text, &real, &error) || (isfinite(real) && real >= 0));
    free(text);
    return 0;
}
