/* Stands in for rocprofiler-systems' user library, which does nothing unless that profiler is loaded. */

int rocprofsys_user_progress(const char *name) {
    return name == 0;
}
