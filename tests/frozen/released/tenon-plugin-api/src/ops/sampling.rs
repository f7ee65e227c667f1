//! Operators that read a tensor at positions between its elements.

operators! {
    /// Resamples each axis whose size, scale or region changes. Integers round to the nearest,
    /// a half to the even one, and saturate. Compound.
    Resize {
        /// The result's shape.
        sizes: Vec<usize>,
        /// The scale of each axis. It is empty when each is the ratio of the two sizes.
        scales: Vec<f32>,
        /// How neighbours are weighed.
        mode: Interpolation,
        /// Where a result lies in the input.
        coordinate_transformation_mode: Coordinates,
        /// Which neighbour is nearest.
        nearest_mode: Nearest,
        /// The coefficient of the cubic filter.
        cubic_coeff_a: f32,
        /// Whether neighbours past the edge are left out, rather than repeat the edge.
        exclude_outside: bool,
        /// Whether the filter widens along an axis that shrinks.
        antialias: bool,
        /// The region of [`Coordinates::TfCropAndResize`], between 0 and 1: the start of every
        /// axis, then the end of every axis. It is empty for other coordinates.
        roi: Vec<f32>,
        /// The value where that region leaves the input.
        extrapolation_value: f32,
    }
    /// Reads `x`, which is `[N, C, ...]`, at the points of a float grid `[N, ..., axes]`. A point
    /// lists the last axis first, and runs from -1 to 1 across the input.
    GridSample {
        /// How neighbours are weighed. Of two that are equally near, the even one is nearest.
        mode: Interpolation,
        /// What lies past the edge.
        padding_mode: GridPadding,
        /// Whether -1 and 1 are the centres of the outer elements, not their outer edges.
        align_corners: bool,
    }
    /// Pools bilinear samples from regions of `[N, C, H, W]`. The further operands are the regions
    /// `[R, 4]` as left, top, right and bottom, and the i64 index of the sample that each lies in.
    RoiAlign {
        /// How the samples of a bin are pooled.
        mode: RoiPooling,
        /// The number of bins down a region.
        output_height: usize,
        /// The number of bins across a region.
        output_width: usize,
        /// The samples along each side of a bin, or zero for one to each element.
        sampling_ratio: usize,
        /// What the regions' coordinates are multiplied by.
        spatial_scale: f32,
        /// Whether regions are shifted by half an element, and may be smaller than one.
        half_pixel: bool,
    }
    /// The largest element in each bin of regions of `[N, C, H, W]`, or zero if it is empty. The
    /// second operand is the regions `[R, 5]` as sample, left, top, right and bottom.
    MaxRoiPool {
        /// The number of bins down and across a region.
        pooled_shape: Vec<usize>,
        /// What the regions' coordinates are multiplied by.
        spatial_scale: f32,
    }
}

choice! {
    /// How a value between elements is made.
    Interpolation {
        /// From one neighbour.
        Nearest = "nearest",
        /// From two along each axis.
        Linear = "linear",
        /// From four along each axis.
        Cubic = "cubic",
    }
}

choice! {
    /// Where index `i` of a [`Resize`]'s result lies in its input.
    Coordinates {
        /// `(i + 0.5) / scale - 0.5`.
        HalfPixel = "half_pixel",
        /// The same, shifted so that the two centres meet.
        HalfPixelSymmetric = "half_pixel_symmetric",
        /// As `HalfPixel`, but zero if the result has one element.
        PytorchHalfPixel = "pytorch_half_pixel",
        /// The first and the last elements meet.
        AlignCorners = "align_corners",
        /// `i / scale`.
        Asymmetric = "asymmetric",
        /// `(i + 0.5) / scale`.
        TfHalfPixelForNn = "tf_half_pixel_for_nn",
        /// The first and the last elements meet the ends of a region.
        TfCropAndResize = "tf_crop_and_resize",
    }
}

choice! {
    /// How a [`Resize`] rounds a position.
    Nearest {
        /// To the nearest, and a half down.
        RoundPreferFloor = "round_prefer_floor",
        /// To the nearest, and a half up.
        RoundPreferCeil = "round_prefer_ceil",
        /// Down.
        Floor = "floor",
        /// Up.
        Ceil = "ceil",
    }
}

choice! {
    /// What a [`GridSample`] reads past the edge.
    GridPadding {
        /// Zero.
        Zeros = "zeros",
        /// The nearest element.
        Border = "border",
        /// A mirror image about -1 and 1.
        Reflection = "reflection",
    }
}

choice! {
    /// How a [`RoiAlign`] pools a bin.
    RoiPooling {
        /// The mean of the samples.
        Average = "avg",
        /// The largest of the samples' four weighted terms.
        Max = "max",
    }
}
