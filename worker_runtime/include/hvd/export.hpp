#pragma once

#define HVD_API __attribute__((visibility("default")))
