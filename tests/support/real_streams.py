"""Streams of real inputs whose sizes differ every time, for models in real_models.py."""

import numpy as np
import real_inputs
from PIL import Image

from texelrt.models import resnet

LENGTH = 30
_WORDS = " ".join(real_inputs.SENTENCES + real_inputs.PRINTED_LINES).split()
# "The cat sleeps on the sofa. Hello world, this is a test. Thank you for your order."
_SPOKEN_WORDS = f"ðə kˈæt slˈiːps ɔnðə sˈoʊfə. {real_inputs.PHONEMES} θˈæŋk juː fɔːɹ jʊɹ ˈɔːɹdɚ.".split()


def _phrase(rng, words, longest):
    count = rng.integers(1, longest + 1)
    first = rng.integers(len(words) - count + 1)
    return " ".join(words[first : first + count])


def _page(rng):
    """The detector takes sides that are multiples of 32."""
    width, height = 32 * rng.integers((3, 2), (12, 8))
    page = Image.new("RGB", (width, height), "white")
    for top in range(4, height - 48, 56):
        page.paste(real_inputs.printed_line(_phrase(rng, _WORDS, 4), width), (0, top))
    return {"x": real_inputs.image_batch([page])}


def _line(rng):
    text = _phrase(rng, _WORDS, 5)
    return {"x": real_inputs.image_batch([real_inputs.printed_line(text, 16 * len(text) + int(rng.integers(16, 32)))])}


def _sentence(rng):
    return real_inputs.minilm_feeds([_phrase(rng, _WORDS, len(_WORDS))])


def _utterance(rng):
    return real_inputs.piper_feeds(_phrase(rng, _SPOKEN_WORDS, 4))


def _photo(rng):
    photo = real_inputs.photos()[rng.integers(2)]
    left, top = rng.uniform(0, 0.3, 2) * photo.size
    box = (left, top, left + 0.7 * photo.width, top + 0.7 * photo.height)
    picture = photo.resize(rng.integers(100, 251, 2).tolist(), Image.Resampling.BICUBIC, box)
    return {"pixel_values": real_inputs.image_batch([picture], resnet.MEAN, resnet.STD)}


STREAMS = {"ocr_detector": _page, "ocr_recogniser": _line, "minilm": _sentence, "piper": _utterance, "detr": _photo}


def stream(name):
    """LENGTH feeds, no two of them alike."""
    rng, found = np.random.default_rng(0), {}
    while len(found) < LENGTH:
        feeds = STREAMS[name](rng)
        found[b"".join(array.tobytes() for array in feeds.values())] = feeds
    return list(found.values())
