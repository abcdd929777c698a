/* What open.c needs of a run, to give it the standard hooks, sinks and gauges. */
#ifndef TH_RUN_ASSEMBLY_H
#define TH_RUN_ASSEMBLY_H

#include <trainhooks.h>

#include "folder/incidents.h"
#include "logs/outputs.h"

/* Makes a run that has no hooks or sinks yet, then calls `assemble` to add them. Otherwise as
 * th_open. */
th_run *th_create_run(const th_options *options, void (*assemble)(th_run *run), th_error *error);

th_outputs *th_get_outputs(th_run *run);
const th_incidents *th_get_incidents(const th_run *run);
void th_add_any_sink(th_run *run, th_any_sink sink);
void th_note_gpu_count(th_run *run, int count);

/* The hooks that report the breakdown of time, and that compare redone steps. */
void th_add_breakdown(th_run *run);
void th_add_replay_check(th_run *run);

#endif
