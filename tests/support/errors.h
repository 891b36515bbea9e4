#pragma once

#include <exception>
#include <string>

namespace shale::testing {

// The message of the `Exception` that `work` throws, for matching against what a user should be told.
template <class Exception, class Work>
std::string message_of(Work work) {
  try {
    work();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace shale::testing
