/* The functions that NVTX calls. Each object that uses NVTX has a table of its own, which it asks
 * the library named by NVTX_INJECTION64_PATH to fill in on its first call. */
#include <dlfcn.h>

#include "record/names.h"
#include "record/thread_names.h"
#include "sidetrace_private.h"
#include "sources/nvtx/categories.h"
#include "sources/nvtx/ranges.h"
#include "sources/single_instance.h"

#define ASCII(text) \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (text)})
#define WIDE(text) \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_UNICODE, .message.unicode = (text)})

static nvtx_domain domain_of(nvtxDomainHandle_t handle)
{
    return (nvtx_domain)(uintptr_t)handle;
}

static void *handle_of(sidetrace_name name)
{
    return (void *)(uintptr_t)name; /* NOLINT(performance-no-int-to-ptr): never followed */
}

static sidetrace_name intern(const nvtxEventAttributes_t *named)
{
    struct nvtx_utf8 room;
    return names_intern_foreign(nvtx_message_text(named->messageType, named->message, &room));
}

/* ---- Marks ---- */

static void mark_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    if (nvtx_is_recording())
        nvtx_mark(domain_of(domain), attributes);
}

static void mark(const nvtxEventAttributes_t *attributes)
{
    mark_in(NULL, attributes);
}

static void mark_ascii(const char *message)
{
    mark(ASCII(message));
}

static void mark_wide(const wchar_t *message)
{
    mark(WIDE(message));
}

/* ---- Ranges ---- */

static int push_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    return nvtx_push(domain_of(domain), attributes);
}

static int push(const nvtxEventAttributes_t *attributes)
{
    return nvtx_push(0, attributes);
}

static int push_ascii(const char *message)
{
    return push(ASCII(message));
}

static int push_wide(const wchar_t *message)
{
    return push(WIDE(message));
}

static int pop_in(nvtxDomainHandle_t domain)
{
    return nvtx_pop(domain_of(domain));
}

static int pop(void)
{
    return nvtx_pop(0);
}

static nvtxRangeId_t start_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    return nvtx_start(domain_of(domain), attributes);
}

static nvtxRangeId_t start(const nvtxEventAttributes_t *attributes)
{
    return nvtx_start(0, attributes);
}

static nvtxRangeId_t start_ascii(const char *message)
{
    return start(ASCII(message));
}

static nvtxRangeId_t start_wide(const wchar_t *message)
{
    return start(WIDE(message));
}

static void end_in(nvtxDomainHandle_t domain, nvtxRangeId_t id)
{
    (void)domain;
    nvtx_end(id);
}

/* ---- Names, which are kept whether or not anything records ---- */

static nvtxDomainHandle_t create_domain(const nvtxEventAttributes_t *named)
{
    sidetrace_name name = intern(named);
    /* Given a domain, XLA stops telling its own tracer which operation launched each kernel. */
    if (name != 0 && text_is(names_text(name), "TSL"))
        return NULL;
    return handle_of(name != 0 ? name : UINT32_MAX); /* nameless, but not the default domain */
}

static nvtxDomainHandle_t create_domain_ascii(const char *name)
{
    return create_domain(ASCII(name));
}

static nvtxDomainHandle_t create_domain_wide(const wchar_t *name)
{
    return create_domain(WIDE(name));
}

static nvtxStringHandle_t register_ascii(nvtxDomainHandle_t domain, const char *string)
{
    (void)domain;
    return handle_of(intern(ASCII(string)));
}

static nvtxStringHandle_t register_wide(nvtxDomainHandle_t domain, const wchar_t *string)
{
    (void)domain;
    return handle_of(intern(WIDE(string)));
}

static void name_category_ascii_in(nvtxDomainHandle_t domain, uint32_t category, const char *name)
{
    nvtx_name_category(domain_of(domain), category, intern(ASCII(name)));
}

static void name_category_wide_in(nvtxDomainHandle_t domain, uint32_t category, const wchar_t *name)
{
    nvtx_name_category(domain_of(domain), category, intern(WIDE(name)));
}

static void name_category_ascii(uint32_t category, const char *name)
{
    name_category_ascii_in(NULL, category, name);
}

static void name_category_wide(uint32_t category, const wchar_t *name)
{
    name_category_wide_in(NULL, category, name);
}

static void name_thread(uint64_t tid, int32_t type, nvtxMessageValue_t name)
{
    struct nvtx_utf8 room;
    thread_names_set(tid, nvtx_message_text(type, name, &room));
}

static void name_thread_ascii(uint32_t tid, const char *name)
{
    name_thread(tid, NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){.ascii = name});
}

static void name_thread_wide(uint32_t tid, const wchar_t *name)
{
    name_thread(tid, NVTX_MESSAGE_TYPE_UNICODE, (nvtxMessageValue_t){.unicode = name});
}

/* Of all resources, only threads have a place in a trace. */
static nvtxResourceHandle_t name_resource(nvtxDomainHandle_t domain,
                                          nvtxResourceAttributes_t *resource)
{
    (void)domain;
    if (resource && resource->identifierType == NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE)
        name_thread(resource->identifier.ullValue, resource->messageType, resource->message);
    return NULL;
}

/* ---- The tables. NVTX makes what is left out do nothing. ---- */

/* The conditional has the compiler check the function against NVTX's type for it. */
#define SLOT(module, name, function) \
    [NVTX_CBID_##module##_##name] =  \
        (NvtxFunctionPointer)(true ? (function) : (nvtx##name##_impl_fntype)NULL)

static const NvtxFunctionPointer core_functions[] = {
    SLOT(CORE, MarkEx, mark),
    SLOT(CORE, MarkA, mark_ascii),
    SLOT(CORE, MarkW, mark_wide),
    SLOT(CORE, RangeStartEx, start),
    SLOT(CORE, RangeStartA, start_ascii),
    SLOT(CORE, RangeStartW, start_wide),
    SLOT(CORE, RangeEnd, nvtx_end),
    SLOT(CORE, RangePushEx, push),
    SLOT(CORE, RangePushA, push_ascii),
    SLOT(CORE, RangePushW, push_wide),
    SLOT(CORE, RangePop, pop),
    SLOT(CORE, NameCategoryA, name_category_ascii),
    SLOT(CORE, NameCategoryW, name_category_wide),
    SLOT(CORE, NameOsThreadA, name_thread_ascii),
    SLOT(CORE, NameOsThreadW, name_thread_wide),
};

static const NvtxFunctionPointer domain_functions[] = {
    SLOT(CORE2, DomainMarkEx, mark_in),
    SLOT(CORE2, DomainRangeStartEx, start_in),
    SLOT(CORE2, DomainRangeEnd, end_in),
    SLOT(CORE2, DomainRangePushEx, push_in),
    SLOT(CORE2, DomainRangePop, pop_in),
    SLOT(CORE2, DomainResourceCreate, name_resource),
    SLOT(CORE2, DomainNameCategoryA, name_category_ascii_in),
    SLOT(CORE2, DomainNameCategoryW, name_category_wide_in),
    SLOT(CORE2, DomainRegisterStringA, register_ascii),
    SLOT(CORE2, DomainRegisterStringW, register_wide),
    SLOT(CORE2, DomainCreateA, create_domain_ascii),
    SLOT(CORE2, DomainCreateW, create_domain_wide),
};

static bool fill(const NvtxExportTableCallbacks *callbacks, NvtxCallbackModule module,
                 const NvtxFunctionPointer *functions, size_t count)
{
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    if (!callbacks->GetModuleFunctionTable(module, &table, &size) || !table)
        return false;
    for (size_t id = 0; id < MIN(count, size); id++)
        if (functions[id] && table[id])
            *table[id] = functions[id];
    return true;
}

SIDETRACE_API int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    KEEP_ERRNO();
    if (instance_is_redundant()) {
        void *first = instance_open_first(RTLD_LOCAL);
        NvtxInitializeInjectionNvtxFunc_t initialize =
            first ? (NvtxInitializeInjectionNvtxFunc_t)dlsym(first, __func__) : NULL;
        return initialize ? initialize(get_table) : 0;
    }
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    if (!callbacks || callbacks->struct_size < sizeof *callbacks ||
        !fill(callbacks, NVTX_CB_MODULE_CORE, core_functions, COUNT_OF(core_functions)))
        return 0;
    /* NVTX 1 has no domains. */
    fill(callbacks, NVTX_CB_MODULE_CORE2, domain_functions, COUNT_OF(domain_functions));
    const NvtxExportTableVersionInfo *version = get_table(NVTX_ETID_VERSIONINFO);
    if (version && version->struct_size >= sizeof *version && version->SetInjectionNvtxVersion)
        version->SetInjectionNvtxVersion(NVTX_VERSION);
    sidetrace_private_note_instrumented();
    return 1;
}
