#include "native.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "sidetrace._native",
                                        .m_size = -1};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (events_add(module) || captures_add(module) || flight_add(module) || process_add(module) ||
         remote_add(module) || pytorch_add(module) || optimizers_add(module) ||
         stacks_add(module) || garbage_add(module) || layout_add(module) || memory_add(module) ||
         fast_ranges_add(module) || profiler_flag_add(module) || step_on_add(module) ||
         xla_add(module) || xla_helpers_add(module) ||
         PyModule_AddStringConstant(module, "version", sidetrace_version())))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) != 0)
        Py_CLEAR(module);
#endif
    return module;
}
