// The whole API of libhvd. Names in hvd::detail are not part of it.
#pragma once

#include <hvd/balancer.hpp>
#include <hvd/buffer.hpp>
#include <hvd/call.hpp>
#include <hvd/commits.hpp>
#include <hvd/communicator.hpp>
#include <hvd/elastic.hpp>
#include <hvd/error.hpp>
#include <hvd/gpu.hpp>
#include <hvd/handle.hpp>
#include <hvd/section.hpp>
#include <hvd/session.hpp>
#include <hvd/step.hpp>
#include <hvd/store.hpp>
#include <hvd/types.hpp>
