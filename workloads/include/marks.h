/* Progress marks for the workloads. The same source can carry the marks of each profiler:
 *   -DMARKS_COZ         the macros of coz.h
 *   -DMARKS_ROCPROFSYS  calls of rocprofsys_user_progress
 *   -DMARKS_SEMAPHORE   USDT probes that fire only while their semaphore is raised
 *   -DMARKS_NONE        no marks at all
 * With none of these they are plain USDT probes of the provider `rprof`.
 * Declare each mark once, at file scope, with DECLARE_MARK.
 */
#pragma once

#if defined(MARKS_COZ)
#include <coz.h>
#define DECLARE_MARK(name)
#define MARK(name) COZ_PROGRESS_NAMED(#name)

#elif defined(MARKS_ROCPROFSYS)
#ifdef __cplusplus
extern "C"
#endif
int rocprofsys_user_progress(const char *name);
#define DECLARE_MARK(name)
#define MARK(name) rocprofsys_user_progress(#name)

#elif defined(MARKS_SEMAPHORE)
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
#define DECLARE_MARK(name) __attribute__((section(".probes"))) volatile unsigned short rprof_##name##_semaphore;
#define MARK(name) do { if (rprof_##name##_semaphore) DTRACE_PROBE(rprof, name); } while (0)

#elif defined(MARKS_NONE)
#define DECLARE_MARK(name)
#define MARK(name) ((void)0)

#else
#include <sys/sdt.h>
#define DECLARE_MARK(name)
#define MARK(name) DTRACE_PROBE(rprof, name)
#endif
