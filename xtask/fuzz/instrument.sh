#!/bin/sh
# A RUSTC_WORKSPACE_WRAPPER that adds libFuzzer's coverage counters and overflow checks to the workspace's own crates.
# Unlike RUSTFLAGS, a wrapper leaves the dependencies as the ordinary build made them, so they need no second build.
case "$CARGO_CRATE_NAME" in
"" | build_script_*) exec "$@" ;;
esac
exec "$@" -Copt-level=1 -Coverflow-checks -Cdebug-assertions -Cstrip=none -Cdebuginfo=line-tables-only \
    -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
