// Gives a final class an allocator that reuses its objects' memory, on the thread that freed it.
#pragma once

#include <pthread.h>

#include <cstdlib>

template <typename Object> class Recycled
{
  public:
    static void *operator new(size_t size) noexcept
    {
        Spares &own = spares;
        return own.count > 0 ? own.blocks[--own.count] : std::malloc(size);
    }

    static void operator delete(void *block) noexcept
    {
        Spares &own = spares;
        if (!own.is_freed_at_exit)
            own.is_freed_at_exit = has_exit_key && pthread_setspecific(exit_key, &own) == 0;
        if (own.is_freed_at_exit && own.count < max_spares)
            own.blocks[own.count++] = block;
        else
            std::free(block);
    }

  private:
    friend Object;
    Recycled() = default;

    static constexpr size_t max_spares = 32;

    // It has no destructor, since registering one waits for the dynamic loader's lock.
    struct Spares {
        void *blocks[max_spares];
        size_t count;
        bool is_freed_at_exit;
    };

    static void free_spares(void * /*own*/)
    {
        while (spares.count > 0)
            std::free(spares.blocks[--spares.count]);
        spares.is_freed_at_exit = false;
    }

    static inline thread_local Spares spares;
    static inline pthread_key_t exit_key;
    static inline const bool has_exit_key = pthread_key_create(&exit_key, free_spares) == 0;
};
