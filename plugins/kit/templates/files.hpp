// Tensors in files: NumPy's uncompressed .npz, and the weights in safetensors.
// Both formats are little-endian, as the processor must be.
#ifndef TENON_FILES_HPP
#define TENON_FILES_HPP

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// The elements' bytes in row-major order. The type is NumPy's code without the byte order, such as
// "f4". NumPy saves bfloat16 as two opaque bytes: "V2".
struct Array {
    std::string type;
    std::vector<int64_t> shape;
    std::string bytes;
};

using Arrays = std::map<std::string, Array>;

inline void require(bool condition, const std::string& message) {
    if (!condition) throw std::runtime_error(message);
}

// A shape as a Python tuple.
inline std::string shape_text(const std::vector<int64_t>& shape) {
    std::string text;
    for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
    return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

// A file that is read piece by piece, and never past its end.
class Reader {
public:
    explicit Reader(const std::string& path) : path(path), file(path, std::ios::binary) {
        require(bool(file.seekg(0, std::ios::end)), "cannot read " + path);
        size = file.tellg();
    }

    std::string bytes(uint64_t count) {
        require(position <= size && count <= size - position, path + " is cut short");
        std::string bytes(count, '\0');
        require(bool(file.seekg(position).read(bytes.data(), count)), "cannot read " + path);
        position += count;
        return bytes;
    }

    uint64_t number(size_t width) {
        uint64_t value = 0;
        std::memcpy(&value, bytes(width).data(), width);
        return value;
    }

    std::string rest() { return bytes(size - std::min(position, size)); }

    const std::string path;
    uint64_t position = 0;

private:
    std::ifstream file;
    uint64_t size;
};

// Replaces a file whole or not at all.
inline void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
    std::string partial = path + ".partial";
    std::ofstream file(partial, std::ios::binary);
    for (auto part : parts) file << part;
    file.close();
    require(file && std::rename(partial.c_str(), path.c_str()) == 0, "cannot write " + path);
}

// The numbers in the list that `opening` starts, in a header of either format.
inline std::vector<int64_t> numbers_after(const std::string& header, const std::string& opening) {
    size_t start = header.find(opening);
    require(start != std::string::npos, "a header has no " + opening);
    std::istringstream text(header.substr(start + opening.size()));
    std::vector<int64_t> numbers;
    for (int64_t number; text >> number;) {
        numbers.push_back(number);
        if (text.get() != ',') break;
    }
    return numbers;
}

class WeightsFile {
public:
    explicit WeightsFile(const std::string& path) : file(path) {
        header = file.bytes(file.number(8));
    }

    std::string read(const std::string& key, size_t bytes) {
        size_t entry = header.find('"' + key + "\":{");
        require(entry != std::string::npos, file.path + " has no tensor " + key);
        auto fields = header.substr(entry, header.find('}', entry) - entry);
        auto range = numbers_after(fields, "\"data_offsets\":[");
        bool fits = range.size() == 2 && range[0] >= 0 && range[0] + bytes == uint64_t(range[1]);
        require(fits,
                file.path + ": " + key + " does not have " + std::to_string(bytes) + " bytes");
        file.position = 8 + header.size() + range[0];
        return file.bytes(bytes);
    }

private:
    Reader file;
    std::string header;
};

inline const std::string ZIP_ENTRY = "PK\3\4", ZIP_LISTING = "PK\1\2", ZIP_END = "PK\5\6";
inline const std::string NPY_MAGIC = "\x93NUMPY";

inline Array read_npy(Reader& file, const std::string& what) {
    require(file.bytes(NPY_MAGIC.size()) == NPY_MAGIC, what + " is not a NumPy array");
    bool is_version_1 = file.bytes(2)[0] == 1;
    std::string header = file.bytes(file.number(is_version_1 ? 2 : 4));
    size_t code = header.find("'descr': '");
    std::string type = code == std::string::npos ? "" : header.substr(code + 10, 4);
    bool is_plain =
        type.size() == 4 && type[0] != '>' && std::strchr("1248", type[2]) && type[3] == '\'';
    require(is_plain, what + " does not hold little-endian numbers");
    require(header.find("True") == std::string::npos, what + " is in Fortran order");
    Array array{type.substr(1, 2), numbers_after(header, "'shape': ("), {}};
    uint64_t bytes = type[2] - '0';
    for (int64_t size : array.shape) {
        require(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), what + " is too large");
    }
    array.bytes = file.bytes(bytes);
    return array;
}

// The array for one of a model's inputs, which must have this type and shape.
inline const Array& find_input(const Arrays& given, const std::string& name,
                               const std::string& type, const std::vector<int64_t>& shape) {
    auto found = given.find(name);
    std::string input = "the input `" + name + "`";
    require(found != given.end(), input + " is missing");
    const Array& array = found->second;
    require(array.type == type, input + " has the type " + array.type + ", not " + type);
    require(array.shape == shape,
            input + " has the shape " + shape_text(array.shape) + ", not " + shape_text(shape));
    return array;
}

inline Arrays read_npz(const std::string& path) {
    Reader file(path);
    Arrays arrays;
    std::string signature;
    while ((signature = file.bytes(4)) == ZIP_ENTRY) {
        file.position += 4;  // The version and the flags.
        require(file.number(2) == 0, path + " is compressed: write it with numpy.savez");
        file.position += 16;  // The time, the checksum and the sizes.
        uint64_t name_size = file.number(2), extra_size = file.number(2);
        std::string name = file.bytes(name_size);
        name = name.substr(0, name.rfind(".npy"));
        file.position += extra_size;
        arrays[name] = read_npy(file, path + ": " + name);
    }
    require(signature == ZIP_LISTING || signature == ZIP_END, path + " is not an .npz file");
    return arrays;
}

inline std::string field(uint64_t value, size_t width) {
    require(value >> (8 * width) == 0, "the outputs are too large for an .npz file");
    return std::string(reinterpret_cast<const char*>(&value), width);
}

inline uint32_t crc32(const std::string& bytes) {
    uint32_t crc = ~0u;
    for (unsigned char byte : bytes) {
        crc ^= byte;
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
    }
    return ~crc;
}

inline std::string npy(const Array& array) {
    std::string header = "{'descr': '<" + array.type + "', 'fortran_order': False, 'shape': ";
    header += shape_text(array.shape) + ", }";
    // The elements start at a multiple of 64 bytes.
    header += std::string(63 - (10 + header.size()) % 64, ' ') + '\n';
    return NPY_MAGIC + field(1, 2) + field(header.size(), 2) + header + array.bytes;
}

inline void write_npz(const std::string& path, const Arrays& arrays) {
    const std::string version = field(20, 2), utf8_names = field(0x800, 2), stored = field(0, 2);
    const std::string new_year_1980 = field(0, 2) + field(0x21, 2);
    std::string entries, listing;
    for (const auto& [key, array] : arrays) {
        std::string name = key + ".npy", data = npy(array), size = field(data.size(), 4);
        std::string facts = version + utf8_names + stored + new_year_1980 + field(crc32(data), 4) +
                            size + size + field(name.size(), 2) + field(0, 2);
        std::string no_attributes(10, '\0');
        listing += ZIP_LISTING + version + facts + no_attributes + field(entries.size(), 4) + name;
        entries += ZIP_ENTRY + facts + name + data;
    }
    std::string count = field(arrays.size(), 2);
    write_file(path, {entries, listing, ZIP_END, field(0, 4), count, count,
                      field(listing.size(), 4), field(entries.size(), 4), field(0, 2)});
}

#endif
