/* Stands in for NVRTC: g++ compiles the same text, and the "cubin" is a shared library.
 *
 * CUDA_EMULATOR_COMPILER is the command, without the options that NVRTC was given and the file names.
 */
#include <stdlib.h>
#include <string.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>
#include <string>

namespace {

enum Status { SUCCESS = 0, COMPILATION_FAILED = 6, INTERNAL_ERROR = 11 };

struct Program {
    std::map<std::string, std::string> files;
    std::string log, library;
};

std::string with_entries(const std::string &source)
{
    static const std::regex kernel(R"(__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)\()");
    std::string text = source;
    for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end; ++match)
        text += "\nEXPORT_KERNEL(" + match->str(1) + ")";
    return text;
}

std::string contents(const std::string &path)
{
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

Status give_size(const std::string &text, size_t *size)
{
    *size = text.size();
    return SUCCESS;
}

Status give(const std::string &text, char *target)
{
    memcpy(target, text.data(), text.size());
    return SUCCESS;
}

} // namespace

extern "C" {

/* No real NVRTC has this version, so the two never share cached kernels. */
Status nvrtcVersion(int *major, int *minor)
{
    *major = *minor = 0;
    return SUCCESS;
}

Status nvrtcCreateProgram(Program **program, const char *source, const char *, int count, const char *const *headers,
                          const char *const *names)
{
    *program = new Program;
    (*program)->files["kernel.cpp"] = with_entries(source);
    for (int index = 0; index < count; index++)
        (*program)->files[names[index]] = headers[index];
    return SUCCESS;
}

Status nvrtcCompileProgram(Program *program, int count, const char *const *options)
{
    std::string folder = P_tmpdir "/cuda-emulator-XXXXXX";
    const char *compiler = getenv("CUDA_EMULATOR_COMPILER");
    if (!compiler || !mkdtemp(folder.data()))
        return INTERNAL_ERROR;
    for (const auto &[name, text] : program->files)
        std::ofstream(folder + "/" + name) << text;
    std::string command = "cd " + folder + " && " + compiler;
    for (int index = 0; index < count; index++)
        if (!strncmp(options[index], "-D", 2))
            command += std::string(" ") + options[index];
    bool failed = system((command + " kernel.cpp -o kernel.so > log 2>&1").c_str());
    program->log = contents(folder + "/log") + '\0';
    program->library = contents(folder + "/kernel.so");
    std::filesystem::remove_all(folder);
    return failed ? COMPILATION_FAILED : SUCCESS;
}

Status nvrtcGetProgramLogSize(Program *program, size_t *size) { return give_size(program->log, size); }
Status nvrtcGetProgramLog(Program *program, char *log) { return give(program->log, log); }
Status nvrtcGetCUBINSize(Program *program, size_t *size) { return give_size(program->library, size); }
Status nvrtcGetCUBIN(Program *program, char *cubin) { return give(program->library, cubin); }

Status nvrtcDestroyProgram(Program **program)
{
    delete *program;
    return SUCCESS;
}
}
