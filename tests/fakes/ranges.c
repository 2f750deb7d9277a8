/* A program that marks its work with NVIDIA's own NVTX. Given a number, it makes that many rounds. */
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

int main(int count, char **arguments)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t event = { .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE };
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    nvtxRangePushA("before CUDA");
    /* A launcher marks a range, and then forks the process that uses the GPU. */
    int status = 0;
    if (fork())
        return wait(&status) < 0 || status;
    if (!dlopen("libcupti.so.13", RTLD_NOW) || cuInit(0))
        return 1;

    for (int round = count > 1 ? atoi(arguments[1]) : 1; round--;) {
        char unique[32];
        snprintf(unique, sizeof unique, "round %d", round);
        if (nvtxRangePushA(count > 1 ? unique : "step \x1b[/x]") != NVTX_NO_PUSH_POP_TRACKING)
            return 2;
        nvtxRangeId_t id = nvtxRangeStartA("started");
        nvtxDomainRangePushEx(domain, &event);
        nvtxRangePushW(L"wide");
        nvtxDomainRangePop(domain);
        usleep(count > 1 ? 0 : 2000);
        nvtxRangePop();
        nvtxRangePop();
        nvtxRangeEnd(id);
    }
    nvtxRangePop();
    nvtxRangePushA("left open");
    driver_launch(&(struct work){ .kind = WORK_KERNEL, .name = "last", .start = driver_now() - 2000,
                                  .end = driver_now() - 1000 });
    return 0;
}
