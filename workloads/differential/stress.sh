# Runs stressors that check their own results. One round runs a few; more rounds run a wider set for more operations.
# All stressors keep to their own processes, files and socket pairs.
echo ready
read -r line
stressors="pipe futex poll sem-sysv fork pthread sigsegv longjmp"
[ "$1" = 1 ] || stressors="$stressors context eventfd malloc matrix mq msg nanosleep qsort sendfile sigfpe signal sigq
    sigsuspend splice switch timerfd vfork wait"
options=
for stressor in $stressors; do
    options="$options --$stressor 1 --$stressor-ops $((20 * $1))"
done
stress-ng --verify --timeout 30 --pthread-max 8 --qsort-size 4096 --matrix-size 32 --nanosleep-threads 2 $options >log 2>&1
echo "stress-ng exited with status $?"
grep -E ': (fail|error):' log
exit 3
