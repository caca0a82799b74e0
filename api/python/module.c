/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The module _cordee: what ctypes cannot do. It keeps a group alive under the calls that use it,
 * runs signal handlers during a wait, and makes each operation in one native call.
 */
#include "operations.h"

#include <dlfcn.h>

#include "service/meeting/locality.h"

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
    PyObject *give_up;   /* raises to end a wait; borrowed, or NULL */
    PyObject *type, *value, *traceback;
};

/* Statuses of this module's own, beside those of the library. */
enum {
    CLOSED = 1000,
    REENTERED = 1001,
};

static _Thread_local struct visit *current;
static unsigned long main_thread;

static int run_signal_handlers(void *context)
{
    struct visit *visit = context;

    if (!visit->type) {
        PyGILState_STATE state = PyGILState_Ensure();

        if (PyErr_CheckSignals() == 0 && visit->give_up)
            Py_XDECREF(PyObject_CallNoArgs(visit->give_up));
        if (PyErr_Occurred())
            PyErr_Fetch(&visit->type, &visit->value, &visit->traceback);
        PyGILState_Release(state);
    }
    return visit->type != NULL;
}

static void watch_signals(struct visit *visit)
{
    /* Other threads run no handlers, and must not take the GIL while the interpreter ends. */
    bool asks = visit && (visit->give_up || PyThread_get_thread_ident() == main_thread);

    cordee_set_interrupt(asks ? run_signal_handlers : NULL, visit);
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

static PyObject *handle_create(PyObject *self, PyObject *args)
{
    PyObject *address, *give_up;
    cordee_group *group = NULL;
    struct visit visit;

    if (!PyArg_ParseTuple(args, "OO", &address, &give_up))
        return NULL;
    const cordee_options *options = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return NULL;
    int refusal = enter(&visit, self, true);
    if (refusal)
        return PyLong_FromLong(refusal);
    visit.give_up = give_up == Py_None ? NULL : give_up;
    watch_signals(&visit);
    read_launch_order();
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

/* Calls a function that may wait in any of the handles' groups. */
static PyObject *call_with(PyObject *module, PyObject *args)
{
    PyObject *handles, *function;
    Py_ssize_t entered = 0;
    int refusal = 0;

    (void)module;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &handles, &function))
        return NULL;
    struct visit *visits = PyMem_Calloc((size_t)PyTuple_Size(handles), sizeof(*visits));
    if (!visits)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_Size(handles) && refusal != REENTERED; i++) {
        refusal = enter(&visits[entered], PyTuple_GetItem(handles, i), true);
        entered += !refusal;
    }
    PyObject *result =
        refusal == REENTERED ? PyLong_FromLong(refusal) : PyObject_CallNoArgs(function);
    while (entered)
        result = leave(&visits[--entered], result);
    PyMem_Free(visits);
    return result;
}

/* Gives the call's ticket, which is 0 if it has none, or its status negated. */
static PyObject *operate(PyObject *self, const struct operation *operation, PyObject *const *args,
                         Py_ssize_t given)
{
    struct operands operands;
    struct visit visit;

    if (!parse_operands(operation, args, given, &operands))
        return NULL;
    int refusal = enter(&visit, self, true);
    if (refusal)
        return PyLong_FromLong(-refusal);
    PyThreadState *thread = PyEval_SaveThread();
    cordee_status status = operation->run(visit.handle->group, &operands);
    PyEval_RestoreThread(thread);
    return leave(&visit, status ? PyLong_FromLong(-(long)status)
                                : PyLong_FromUnsignedLongLong(operands.ticket));
}

#define DEFINE_METHOD(name, format)                                                                \
    static PyObject *handle_##name(PyObject *self, PyObject *const *args, Py_ssize_t given)        \
    {                                                                                              \
        static const struct operation operation = {#name, format, run_##name};                     \
        return operate(self, &operation, args, given);                                             \
    }
OPERATIONS(DEFINE_METHOD)

/*
 * Lets queued calls end, unless a signal handler raises meanwhile. Calls that threads are in are
 * given up, and the last to return destroys the group.
 */
static PyObject *handle_close(PyObject *self, PyObject *unused)
{
    struct handle *handle = (struct handle *)self;
    cordee_group *group = handle->group;
    bool in_use = handle->calls;
    struct visit visit;

    (void)unused;
    if (enter(&visit, self, false))
        Py_RETURN_NONE;
    handle->closed = true;
    PyThreadState *thread = PyEval_SaveThread();
    if (group && !in_use)
        cordee_flush(group);
    /* A signal handler cannot give the call beneath it time to end. */
    if (group && in_use && visit.outer)
        cordee_cancel(group);
    else if (group && (in_use || visit.type))
        cordee_revoke(group);
    PyEval_RestoreThread(thread);
    return leave(&visit, Py_NewRef(Py_None));
}

static PyObject *library_path(PyObject *module, PyObject *unused)
{
    Dl_info library;

    (void)module, (void)unused;
    if (!dladdr(cordee_version(), &library))
        return PyErr_Format(PyExc_OSError, "cannot tell where libcordee was loaded from");
    return PyUnicode_DecodeFSDefault(library.dli_fname);
}

static PyObject *locality(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return PyLong_FromUnsignedLongLong(cd_locality());
}

static PyObject *set_main_thread(PyObject *module, PyObject *ident)
{
    (void)module;
    main_thread = PyLong_AsUnsignedLong(ident);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

#define LIST_METHOD(name, format)                                                                  \
    {#name, (PyCFunction)(void (*)(void))handle_##name, METH_FASTCALL, NULL},

static PyMethodDef handle_methods[] = {
    {"create", handle_create, METH_VARARGS, NULL},
    {"call", handle_call, METH_VARARGS, NULL},
    {"close", handle_close, METH_NOARGS, NULL},
    OPERATIONS(LIST_METHOD){0},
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
    .m_methods = (PyMethodDef[]){{"call_with", call_with, METH_VARARGS, NULL},
                                 {"library_path", library_path, METH_NOARGS, NULL},
                                 {"locality", locality, METH_NOARGS, NULL},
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
