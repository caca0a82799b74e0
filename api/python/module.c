/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The module _cordee: what ctypes cannot do. It keeps a group alive under the calls that use it,
 * runs signal handlers during a wait, and gives all-reduce a short path.
 */
#include <Python.h>

#include <dlfcn.h>
#include <stdbool.h>

#include <cordee.h>

/* The GIL guards every field. */
struct handle {
    PyObject base;
    cordee_group *group;
    int calls;
    bool closed;
};

/* One call into the library, with the exception that a signal handler raised meanwhile. */
struct visit {
    struct handle *handle;
    struct visit *outer; /* set if a signal handler made this call */
    PyObject *type, *value, *traceback;
};

/* Statuses of this module's own, beside those of the library. */
enum {
    CLOSED = -1,
    REENTERED = -2,
};

static _Thread_local struct visit *current;
static unsigned long main_thread;

static int run_signal_handlers(void *context)
{
    struct visit *visit = context;

    if (!visit->type) {
        PyGILState_STATE state = PyGILState_Ensure();

        if (PyErr_CheckSignals() < 0)
            PyErr_Fetch(&visit->type, &visit->value, &visit->traceback);
        PyGILState_Release(state);
    }
    return visit->type != NULL;
}

static void watch_signals(struct visit *visit)
{
    /* Other threads run no handlers, and must not take the GIL while the interpreter ends. */
    if (PyThread_get_thread_ident() == main_thread)
        cordee_set_interrupt(visit ? run_signal_handlers : NULL, visit);
    current = visit;
}

static void destroy_if_unused(struct handle *handle)
{
    cordee_group *group = handle->group;

    if (!handle->closed || handle->calls)
        return;
    handle->group = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    cordee_destroy(group);
    PyEval_RestoreThread(thread);
}

/* A signal handler's call that `waits` would wait for the very call that it interrupted. */
static int enter(struct visit *visit, PyObject *self, bool waits)
{
    *visit = (struct visit){.handle = (struct handle *)self, .outer = current};
    if (visit->handle->closed)
        return CLOSED;
    for (const struct visit *outer = current; outer && waits; outer = outer->outer)
        if (outer->handle == visit->handle)
            return REENTERED;
    visit->handle->calls++;
    watch_signals(visit);
    return 0;
}

static PyObject *leave(struct visit *visit, PyObject *result)
{
    watch_signals(visit->outer);
    visit->handle->calls--;
    destroy_if_unused(visit->handle);
    if (!visit->type)
        return result;
    Py_XDECREF(result);
    PyErr_Restore(visit->type, visit->value, visit->traceback);
    return NULL;
}

static PyObject *handle_create(PyObject *self, PyObject *address)
{
    const cordee_options *options = PyLong_AsVoidPtr(address);
    cordee_group *group = NULL;
    struct visit visit;

    if (PyErr_Occurred())
        return NULL;
    int refusal = enter(&visit, self, true);
    if (refusal)
        return PyLong_FromLong(refusal);
    PyThreadState *thread = PyEval_SaveThread();
    cordee_status status = cordee_create(options, &group);
    PyEval_RestoreThread(thread);
    visit.handle->group = group;
    return leave(&visit, PyLong_FromLong(status));
}

static PyObject *handle_call(PyObject *self, PyObject *args)
{
    PyObject *function, *rest;
    struct visit visit;
    int waits = 0;

    if (!PyArg_ParseTuple(args, "OO!|p", &function, &PyTuple_Type, &rest, &waits))
        return NULL;
    int refusal = enter(&visit, self, waits);
    if (refusal)
        return PyLong_FromLong(refusal);
    PyObject *first = Py_BuildValue("(N)", PyLong_FromVoidPtr(visit.handle->group));
    PyObject *all = first ? PySequence_Concat(first, rest) : NULL;
    PyObject *result = all ? PyObject_CallObject(function, all) : NULL;

    Py_XDECREF(first);
    Py_XDECREF(all);
    return leave(&visit, result);
}

static PyObject *handle_allreduce(PyObject *self, PyObject *const *args, Py_ssize_t given)
{
    struct visit visit;

    if (given != 6)
        return PyErr_Format(PyExc_TypeError, "allreduce() takes 6 arguments, not %zd", given);
    const void *in = PyLong_AsVoidPtr(args[0]);
    void *out = PyLong_AsVoidPtr(args[1]);
    size_t count = PyLong_AsSize_t(args[2]);
    cordee_dtype type = (cordee_dtype)PyLong_AsLong(args[3]);
    cordee_reduction reduction = (cordee_reduction)PyLong_AsLong(args[4]);
    cordee_call call = {.size = sizeof(call)};

    if (args[5] != Py_None) {
        call.driver = CORDEE_DRIVER_STREAM;
        call.stream = PyLong_AsVoidPtr(args[5]);
    }
    if (PyErr_Occurred())
        return NULL;
    int refusal = enter(&visit, self, true);
    if (refusal)
        return PyLong_FromLong(refusal);
    PyThreadState *thread = PyEval_SaveThread();
    cordee_status status =
        cordee_allreduce(visit.handle->group, in, out, count, type, reduction, &call);
    PyEval_RestoreThread(thread);
    return leave(&visit, PyLong_FromLong(status));
}

/* Calls that are under way are cancelled, and the last to return destroys the group. */
static PyObject *handle_close(PyObject *self, PyObject *unused)
{
    struct handle *handle = (struct handle *)self;

    (void)unused;
    if (!handle->closed && handle->calls)
        cordee_cancel(handle->group);
    handle->closed = true;
    destroy_if_unused(handle);
    Py_RETURN_NONE;
}

static PyObject *library_path(PyObject *module, PyObject *unused)
{
    Dl_info library;

    (void)module, (void)unused;
    if (!dladdr(cordee_version(), &library))
        return PyErr_Format(PyExc_OSError, "cannot tell where libcordee was loaded from");
    return PyUnicode_DecodeFSDefault(library.dli_fname);
}

static PyObject *set_main_thread(PyObject *module, PyObject *ident)
{
    (void)module;
    main_thread = PyLong_AsUnsignedLong(ident);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef handle_methods[] = {
    {"create", handle_create, METH_O, NULL},
    {"call", handle_call, METH_VARARGS, NULL},
    {"allreduce", (PyCFunction)(void (*)(void))handle_allreduce, METH_FASTCALL, NULL},
    {"close", handle_close, METH_NOARGS, NULL},
    {0},
};

static PyType_Spec handle_spec = {
    .name = "_cordee.Handle",
    .basicsize = sizeof(struct handle),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_methods, handle_methods}, {0}},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "_cordee",
    .m_methods = (PyMethodDef[]){{"library_path", library_path, METH_NOARGS, NULL},
                                 {"set_main_thread", set_main_thread, METH_O, NULL},
                                 {0}},
};

PyMODINIT_FUNC PyInit__cordee(void);

PyMODINIT_FUNC PyInit__cordee(void)
{
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&handle_spec) : NULL;

    if (!type || PyModule_AddObjectRef(module, "Handle", type) < 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
