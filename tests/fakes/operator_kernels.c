/* Makes PyTorch's CPU operators launch stand-in kernels. Its callback is the first, so it runs inside the agent's. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

void fake_kernel(const char *name, int ns);

struct callback {
    void *start;
    void (*end)(const void *, void *);
    double probability;
    bool scopes[10], needs[3];
};

static const char *(*name_of)(const void *);

static void launch(const void *function, void *context)
{
    static const char *const operators[] = { "mm", "addmm", "tanh", "tanh_backward", "sum", "add_", "convolution_backward" };
    const char *name = name_of(function);
    for (size_t n = 0; !context && n < sizeof operators / sizeof *operators; n++) {
        if (!strncmp(name, "aten::", 6) && !strcmp(name + 6, operators[n])) {
            if (!strcmp(operators[n], "mm"))
                fake_kernel("clear", 1000);
            fake_kernel(operators[n], 1000);
        }
    }
}

void launch_from_operators(void)
{
    void *torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    long (*add)(struct callback) = (long (*)(struct callback))dlsym(torch, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
    name_of = (const char *(*)(const void *))dlsym(torch, "_ZNK2at14RecordFunction4nameEv");
    add((struct callback){ .end = launch, .probability = 1, .scopes = { true } });
}
