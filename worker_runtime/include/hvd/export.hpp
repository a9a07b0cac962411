#pragma once

#define HVD_API [[gnu::visibility("default")]]
