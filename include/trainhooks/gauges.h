/* Gauges: figures that are read off the loop's thread, such as the GPU's and the host's. */
#ifndef TRAINHOOKS_GAUGES_H
#define TRAINHOOKS_GAUGES_H

#include "base.h"

TH_BEGIN_DECLARATIONS

#define TH_MAX_GAUGES 8
#define TH_MAX_READINGS 1024 /* from one gauge on one rank */
#define TH_MAX_WINDOW 1000

/* Each text is cut at 95 bytes. */
typedef struct th_reading {
    size_t size TH_ZERO;
    const char *name TH_ZERO; /* logged as PREFIX/NAME, or with many ranks PREFIX/rankN/NAME */
    double value TH_ZERO;
    const char *unit TH_ZERO;
    const char *device TH_ZERO; /* optional, unique: a device that several ranks read shows once */
    const char *label TH_ZERO;  /* optional: the device's name, for the console */
    bool is_total TH_ZERO;      /* a running total, of which no mean is taken */
} th_reading;

#define TH_READING(...) TH_STRUCT(th_reading, __VA_ARGS__)

typedef struct th_readings th_readings;

TH_API void th_add_reading(th_readings *readings, const th_reading *reading);

/* Both callbacks run on a thread of the gauge's own. If `read` blocks, the gauge's figures are
 * absent meanwhile, and the run goes on. */
typedef struct th_gauge {
    size_t size TH_ZERO;
    const char *prefix TH_ZERO;
    void *user TH_ZERO;
    const char *query_every TH_ZERO; /* a cadence; by default that of log_every below */
    const char *log_every TH_ZERO;   /* by default 10 s; a launch's last step is logged too */
    int64_t window TH_ZERO;          /* log the mean of this many readings; by default 1 */
    bool on_console TH_ZERO;

    /* Adds a reading for each figure that it has now. One that it leaves out is absent. */
    void (*read)(void *user, th_readings *readings) TH_ZERO;
    /* Optional. The last call; if th_add_gauge fails, it is made there. */
    void (*release)(void *user) TH_ZERO;
} th_gauge;

#define TH_GAUGE(...) TH_STRUCT(th_gauge, __VA_ARGS__)

/* Adds a gauge, before the first th_next or th_restore. Every rank must add the same ones. */
TH_API void th_add_gauge(th_run *run, const th_gauge *gauge);

TH_END_DECLARATIONS
#endif
