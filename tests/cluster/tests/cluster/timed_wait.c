/* libfaketime leaves C11's cnd_timedwait alone, so a deadline that librdkafka takes from the faked
 * clock would be waited for on the real one. This moves it to the monotonic clock. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <threads.h>
#include <time.h>

static const long long SECOND = 1000000000;

static long long nanos(const struct timespec *time) {
    return time->tv_sec * SECOND + time->tv_nsec;
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline) {
    struct timespec wall, steady;
    clock_gettime(CLOCK_REALTIME, &wall);
    clock_gettime(CLOCK_MONOTONIC, &steady);
    long long left = nanos(deadline) - nanos(&wall);
    long long end = nanos(&steady) + (left > 0 ? left : 0);
    struct timespec until = {end / SECOND, end % SECOND};
    int error = pthread_cond_clockwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex,
                                       CLOCK_MONOTONIC, &until);
    return error == 0 ? thrd_success : error == ETIMEDOUT ? thrd_timedout : thrd_error;
}
