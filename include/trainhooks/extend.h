/* The extension interface. A loop needs none of it. */
#ifndef TRAINHOOKS_EXTEND_H
#define TRAINHOOKS_EXTEND_H

#include "gauges.h" /* figures that are read off the loop's thread */
#include "hooks.h"  /* callbacks around each step */
#include "sinks.h"  /* further places for records to go */

#endif
