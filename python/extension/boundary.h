/* The calls that cross a step's boundary. Where the loop is over, all but core_break call the
 * object's `_end_loop`, which raises unless the run finished. */
#ifndef TH_PYTHON_BOUNDARY_H
#define TH_PYTHON_BOUNDARY_H

#include "core.h"

/* The next step's number. At the loop's end the first stops the iteration, and the second gives 0.
 */
PyObject *core_next(PyObject *self);
METHOD(core_advance);

METHOD(core_begin_step);
METHOD(core_end_step);
METHOD(core_goes_on);
METHOD(core_restore_again);
METHOD(core_break);
METHOD(core_count_batches);

#endif
