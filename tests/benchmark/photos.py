"""The images that the zoo's vision models are run and calibrated on."""

import numpy as np
import skimage.data
import skimage.transform


def photos(count: int, size: int = 224) -> list[np.ndarray]:
    """Crops of scikit-image's sample photographs, normalised for ImageNet models."""
    rng = np.random.default_rng(0)
    sources = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.astronaut()]
    crops = []
    for index in range(count):
        image = sources[index % len(sources)]
        side = int(min(image.shape[:2]) * rng.uniform(0.7, 1.0))
        top, left = (rng.integers(0, room - side + 1) for room in image.shape[:2])
        crop = skimage.transform.resize(image[top : top + side, left : left + side], (size, size))
        crop = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        crops.append(np.ascontiguousarray(crop.transpose(2, 0, 1)[None], dtype=np.float32))
    return crops
