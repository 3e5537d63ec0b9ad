// MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF, so a hook is such an attribute. MPICH
// turns its locking off before that, so there the hooks run earlier, through MPI's profiling interface.
#include "mpi/finalize_hook.hpp"

#include <dlfcn.h>

#include <mutex>

#include "core/support/no_destructor.hpp"
#include "core/support/process.hpp"
#include "mpi/handshake.hpp"
#include "mpi/transport.hpp"

namespace perch::detail {
namespace {

struct FinalizeHooks {
  std::mutex mutex;
  std::vector<const FinalizeHook*> newest_first;  // MPI deletes attributes in this order too.
};

}  // namespace

FinalizeHook::FinalizeHook(std::function<void()> function) : function_(std::move(function)) {
  const auto on_delete = [](MPI_Comm, int, void* hook, void*) {
    static_cast<const FinalizeHook*>(hook)->run();
    return MPI_SUCCESS;
  };
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr),
            "MPI_Comm_create_keyval");
  MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
  auto& hooks = no_destructor<FinalizeHooks>();
  const std::scoped_lock lock(hooks.mutex);
  hooks.newest_first.insert(hooks.newest_first.begin(), this);
}

FinalizeHook::~FinalizeHook() {
  if (!is_mpi_finalized()) {
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }
  auto& hooks = no_destructor<FinalizeHooks>();
  const std::scoped_lock lock(hooks.mutex);
  std::erase(hooks.newest_first, this);
}

void FinalizeHook::run() const {
  if (!is_forked_child) function_();
}

}  // namespace perch::detail

#ifdef MPICH_VERSION
// This is weak so that an application's own wrapper wins, and it calls the next so that a tool's still runs.
extern "C" [[gnu::weak, gnu::visibility("default")]] int MPI_Finalize() {
  if (!perch::detail::is_forked_child) {
    auto& hooks = perch::detail::no_destructor<perch::detail::FinalizeHooks>();
    const std::scoped_lock lock(hooks.mutex);
    for (const perch::detail::FinalizeHook* const hook : hooks.newest_first) hook->run();
  }
  auto* const next = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "MPI_Finalize"));
  return next != nullptr ? next() : PMPI_Finalize();
}
#endif
