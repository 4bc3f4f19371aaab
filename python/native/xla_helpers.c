/* What the use of torch_xla's profiler needs and Python lacks. */
#include "native.h"

#include <dirent.h>
#include <netinet/in.h>

#include "base/buffer.h"

#if PY_MINOR_VERSION >= 13 /* exported, but no longer declared */
PyAPI_FUNC(int) _PyEval_SetProfile(PyThreadState *thread, Py_tracefunc function, PyObject *object);
#endif

struct profiler {
    uint64_t thread_id;
    Py_tracefunc function;
    PyObject *object;
};

typedef ARRAY(struct profiler) profiler_list;

static PyThreadState *first_thread(void)
{
    return PyInterpreterState_ThreadHead(PyInterpreterState_Get());
}

static struct profiler profiler_of(const profiler_list *profilers, const PyThreadState *thread)
{
    ARRAY_EACH (profiler, profilers)
        if (profiler->thread_id == thread->id)
            return *profiler;
    return (struct profiler){0};
}

/* Setting one runs audit hooks, in which a thread could end. So each search begins anew. */
static void restore(const profiler_list *profilers)
{
    for (PyThreadState *thread = first_thread(); thread;) {
        struct profiler kept = profiler_of(profilers, thread);
        if (thread->c_profilefunc == kept.function && thread->c_profileobj == kept.object) {
            thread = PyThreadState_Next(thread);
        } else if (_PyEval_SetProfile(thread, kept.function, kept.object) == 0) {
            thread = first_thread();
        } else {
            PyErr_Clear();
            return;
        }
    }
}

/* torch_xla's binding puts XLA's Python tracer on every thread as it starts, and takes any tracer
 * off as it stops. This calls a function, and gives each thread back what it had. */
static PyObject *keeping_profilers(PyObject *Py_UNUSED(module), PyObject *function)
{
    profiler_list profilers = {0};
    bool has_room = true;
    for (PyThreadState *thread = first_thread(); thread && has_room;
         thread = PyThreadState_Next(thread)) {
        struct profiler *added = ARRAY_PUSH(&profilers);
        has_room = added != NULL;
        if (added)
            *added = (struct profiler){thread->id, thread->c_profilefunc,
                                       Py_XNewRef(thread->c_profileobj)};
    }
    PyObject *result = has_room ? PyObject_CallNoArgs(function) : PyErr_NoMemory();
    PyObject *error[3];
    PyErr_Fetch(error, error + 1, error + 2);
    if (has_room)
        restore(&profilers);
    ARRAY_EACH (profiler, &profilers)
        Py_XDECREF(profiler->object);
    free(profilers.items);
    PyErr_Restore(error[0], error[1], error[2]);
    return result;
}

/* -1 unless it is a socket of IPv4 or IPv6, which have the port in the same place. */
static int port_of(int fd, bool of_peer)
{
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;
    int err = of_peer ? getpeername(fd, (struct sockaddr *)&address, &size)
                      : getsockname(fd, (struct sockaddr *)&address, &size);
    return err == 0 && (address.sin6_family == AF_INET || address.sin6_family == AF_INET6)
               ? ntohs(address.sin6_port)
               : -1;
}

/* Whether this process has both ends of the connection. Several can listen on one port. */
static PyObject *is_connected_to_self(PyObject *Py_UNUSED(module), PyObject *connection)
{
    int fd = PyObject_AsFileDescriptor(connection);
    if (fd < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int near = port_of(fd, false);
    int far = port_of(fd, true);
    bool is_found = false;
    DIR *fds = near > 0 && far > 0 ? opendir("/proc/self/fd") : NULL;
    for (const struct dirent *entry; fds && !is_found && (entry = readdir(fds));) {
        int other = (int)strtol(entry->d_name, NULL, 10);
        is_found = port_of(other, false) == far && port_of(other, true) == near;
    }
    if (fds)
        closedir(fds);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_found);
}

static PyMethodDef functions[] = {
    {"keeping_profilers", keeping_profilers, METH_O, NULL},
    {"is_connected_to_self", is_connected_to_self, METH_O, NULL},
    {0},
};

int xla_helpers_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
