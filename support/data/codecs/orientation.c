// How the camera was held, through libexif.
#include "support/data/codecs/formats.h"

#include <libexif/exif-data.h>
#include <string.h>

// libexif takes a JPEG file, or what its EXIF segment holds.
static int orientation_in(Encoded bytes)
{
    ExifData *exif = exif_data_new();
    if (!exif)
        return 1;
    exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION); // it would add entries
    exif_data_load_data(exif, bytes.data, (unsigned)bytes.size);
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    int orientation = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2
                          ? exif_get_short(entry->data, exif_data_get_byte_order(exif))
                          : 1;
    exif_data_unref(exif);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

int jpeg_orientation(Encoded file)
{
    return orientation_in(file);
}

int png_orientation(Encoded chunk)
{
    enum { HEADER_BYTES = 6, MOST_BYTES = 0xffff }; // libexif reads no more
    uint8_t segment[HEADER_BYTES + MOST_BYTES] = "Exif";
    size_t size = chunk.size < MOST_BYTES ? chunk.size : MOST_BYTES;
    memcpy(segment + HEADER_BYTES, chunk.data, size);
    return orientation_in((Encoded){segment, HEADER_BYTES + size});
}
