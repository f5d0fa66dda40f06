// How pictures and sounds become a tensor's numbers. The weights remember it in their metadata, as
// JSON: {"x": {"medium": "pictures", "channels": 3, "height": 64, "width": 64, "white": 1}}.
#pragma once

#include "driver/model.h"
#include "support/data/pixels.h"

#define PREPARATION_KEY "preparation"

typedef enum { MEDIUM_NONE, MEDIUM_PICTURES, MEDIUM_MASKS, MEDIUM_SOUNDS } Medium;

typedef LIST(Level) LevelList;

typedef struct {
    const char *tensor;
    bool is_target;
    Medium medium;
    int64_t channels; // a mask with several has one for each class
    PictureSize size; // of pictures and masks
    double white;     // of pictures
    LevelList levels; // of masks: what the files store for each class, unless that is its number
    int64_t rate;     // of sounds
} Preparation;

typedef LIST(Preparation) PreparationList;

PreparationList recall_preparations(const Model *model);
// Its medium is MEDIUM_NONE if the weights remember nothing of that tensor.
Preparation recall_preparation(const Model *model, const char *tensor);
bool remember_preparation(const Model *model, const Preparation *preparation);

// "pictures, as 28 × 28 grey from 0 to 1"
const char *preparation_text(Arena *arena, const Preparation *preparation);
const char *size_text_of(Arena *arena, PictureSize size); // "640 × 480", the width first
