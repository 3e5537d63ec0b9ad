// Words the errors of a SharedLayout.
#include "perch/shared_layout.hpp"

#include "core/support/error.hpp"

namespace perch::detail {

void refuse_shared_alignment(std::size_t alignment, std::size_t least) {
  raise(Status::InvalidArgument, "a shared array's alignment is ", alignment,
        ", but must be a power of two from ", least, " to ", max_shared_alignment);
}

void refuse_shared_count(std::size_t count, std::size_t element_bytes) {
  raise(Status::InvalidArgument, "a shared array's count is ", count, " elements of ", element_bytes,
        " bytes, but a SharedLayout holds at most ", max_layout_bytes, " bytes");
}

}  // namespace perch::detail
