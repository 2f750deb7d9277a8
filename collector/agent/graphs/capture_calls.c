/* Diverts four of libtorch_cuda's imports from the CUDA runtime. No launch or replay passes through them. */
#define _GNU_SOURCE
#include "capture_calls.h"

#include <dlfcn.h>
#include <string.h>

#include "../core/cuda_driver.h"
#include "../core/imports.h"
#include "../safety/first_graph.h"
#include "graph_lines.h"
#include "graph_table.h"

enum call { BEGIN_CAPTURE, END_CAPTURE, INSTANTIATE, DESTROY_INSTANCE, CALL_COUNT };

static void *originals[CALL_COUNT];
static struct import imports[CALL_COUNT];

static int begin_capture(void *stream, int mode)
{
    first_graph_hold();
    int status = ((int (*)(void *, int))originals[BEGIN_CAPTURE])(stream, mode);
    if (status == 0)
        graph_lines_begin(stream);
    return status;
}

static int end_capture(void *stream, void **graph)
{
    return graph_lines_end(stream, graph, (int (*)(void *, void **))originals[END_CAPTURE]);
}

static int instantiate(void **instance, void *graph, unsigned long long flags)
{
    int status = ((int (*)(void **, void *, unsigned long long))originals[INSTANTIATE])(instance, graph, flags);
    if (status != 0)
        return status;
    /* The job may have edited the graph since its capture. */
    uint64_t node_list = graph_table_get(graph);
    size_t count = 0;
    bool is_same
        = node_list && driver.cuGraphGetNodes(graph, NULL, &count) == 0 && count == graph_table_count(node_list);
    graph_table_put(*instance, is_same ? node_list : 0);
    return status;
}

static int destroy_instance(void *instance)
{
    graph_table_put(instance, 0);
    return ((int (*)(void *))originals[DESTROY_INSTANCE])(instance);
}

static const struct {
    const char *name;
    void *hook;
} calls[CALL_COUNT] = {
    [BEGIN_CAPTURE] = { "cudaStreamBeginCapture", (void *)begin_capture },
    [END_CAPTURE] = { "cudaStreamEndCapture", (void *)end_capture },
    [INSTANTIATE] = { "cudaGraphInstantiateWithFlags", (void *)instantiate },
    [DESTROY_INSTANCE] = { "cudaGraphExecDestroy", (void *)destroy_instance },
};

static bool is_pytorch(const char *path, const char *needed)
{
    return strstr(path, "/libtorch_cuda") && strstr(needed, "libcudart");
}

static void note_import(void *library, const char *name, const struct import *import)
{
    for (size_t call = 0; call < CALL_COUNT; call++) {
        if (originals[call] || strcmp(name, calls[call].name) != 0)
            continue;
        /* If these differ, the process has two runtimes, or a tool that stands in for one. */
        void *own = dlsym(library, name), *first = dlsym(RTLD_DEFAULT, name);
        if ((!first || first == own) && (!import->is_bound || import->found == (uintptr_t)own))
            originals[call] = own, imports[call] = *import;
    }
}

void capture_calls_divert(struct shared_memory *shm)
{
    if (originals[BEGIN_CAPTURE]) /* in a forked child */
        return;
    imports_visit(is_pytorch, note_import);
    for (size_t call = 0; call < CALL_COUNT; call++)
        if (!originals[call])
            return;
    graph_lines_enable(shm);
    /* The beginning comes last, so that the end of every capture that is recorded is seen. */
    for (size_t call = CALL_COUNT; call--;)
        imports_replace(&imports[call], imports[call].found, (uintptr_t)calls[call].hook);
}

bool capture_calls_divert_begin(void)
{
    if (!originals[BEGIN_CAPTURE])
        imports_visit(is_pytorch, note_import);
    if (!originals[BEGIN_CAPTURE])
        return false;
    const struct import *import = &imports[BEGIN_CAPTURE];
    /* Twice, since the loader may have bound the import after it was found. */
    imports_replace(import, import->found, (uintptr_t)begin_capture);
    imports_replace(import, (uintptr_t)originals[BEGIN_CAPTURE], (uintptr_t)begin_capture);
    return *import->address == (uintptr_t)begin_capture;
}
