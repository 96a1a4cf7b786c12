// The whole connection API.
#pragma once

#include <hawser/connection.hpp>
#include <hawser/datagram.hpp>
#include <hawser/listener.hpp>
#include <hawser/loop.hpp>
