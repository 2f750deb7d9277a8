/* A stand-in CUDA runtime's calls for graphs and waits. Built with TORCH, it is the library of PyTorch's that imports them. */
int cudaStreamBeginCapture(void *stream, int mode);
int cudaStreamEndCapture(void *stream, void **graph);
int cudaGraphInstantiateWithFlags(void **instance, void *graph, unsigned long long flags);
int cudaGraphExecDestroy(void *instance);
int cudaStreamSynchronize(void *stream);
int cudaGetLastError(void);

#ifdef TORCH
#define STREAM ((void *)11)

int capture_begin(void) { return cudaStreamBeginCapture(STREAM, 0); }
int wait_for_stream(int is_idle) { return cudaStreamSynchronize(is_idle ? STREAM : 0); }
int check_launch(void) { return cudaGetLastError(); }
int reset(void *instance) { return cudaGraphExecDestroy(instance); }

int capture_end(void **instance, void (*edit)(void *graph))
{
    void *graph;
    if (cudaStreamEndCapture(STREAM, &graph))
        return 1;
    if (edit)
        edit(graph);
    return cudaGraphInstantiateWithFlags(instance, graph, 0);
}
#else
void driver_wait_for_stream(int is_idle);
int cuStreamBeginCapture_v2(void), cuGraphExecDestroy(void);
int cuStreamEndCapture(void *stream, void **graph), cuGraphInstantiateWithFlags(void **instance, void *graph);

int cudaStreamBeginCapture(void *stream, int mode) { return !stream || mode || cuStreamBeginCapture_v2(); }
int cudaStreamSynchronize(void *stream) { return driver_wait_for_stream(stream != 0), 0; }
int cudaGetLastError(void) { return 0; }
int cudaStreamEndCapture(void *stream, void **graph) { return cuStreamEndCapture(stream, graph); }
int cudaGraphExecDestroy(void *instance) { return !instance || cuGraphExecDestroy(); }

int cudaGraphInstantiateWithFlags(void **instance, void *graph, unsigned long long flags)
{
    return flags || cuGraphInstantiateWithFlags(instance, graph);
}
#endif
