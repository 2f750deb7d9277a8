/* A job's own profiler. It links to CUPTI, as PyTorch does. */
#include <stddef.h>

int cuptiSubscribe(void **handle, void *callback, void *user);
int cuptiUnsubscribe(void *handle);

static void *subscriber;

int profiler_start(void)
{
    return cuptiSubscribe(&subscriber, NULL, NULL);
}

int profiler_stop(void)
{
    return cuptiUnsubscribe(subscriber);
}
