// A stream that uses every core, whichever threading runtime oneDNN was built with.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>
#include <thread>
#include <vector>

class ThreadPool : public dnnl::threadpool_interop::threadpool_iface {
public:
    ThreadPool() {
        for (unsigned i = 1; i < std::thread::hardware_concurrency(); ++i) {
            workers.emplace_back([this] { serve(); });
        }
        dnnl_threadpool_interop_set_max_concurrency(get_num_threads());
    }

    ~ThreadPool() override {
        {
            std::lock_guard lock(mutex);
            stopping = true;
        }
        changed.notify_all();
        for (auto& worker : workers) worker.join();
    }

    dnnl::stream stream(const dnnl::engine& engine) {
        return dnnl::threadpool_interop::make_stream(engine, this);
    }

    int get_num_threads() const override { return int(workers.size()) + 1; }
    bool get_in_parallel() const override { return in_parallel; }
    uint64_t get_flags() const override { return 0; }
    void wait() override {}

    void parallel_for(int n, const std::function<void(int, int)>& function) override {
        std::unique_lock lock(mutex);
        body = &function;
        count = n;
        started = finished = 0;
        changed.notify_all();
        work(lock);
        changed.wait(lock, [&] { return finished == count; });
    }

private:
    void serve() {
        std::unique_lock lock(mutex);
        while (!stopping) {
            changed.wait(lock, [&] { return stopping || started < count; });
            work(lock);
        }
    }

    void work(std::unique_lock<std::mutex>& lock) {
        while (started < count) {
            int index = started++;
            lock.unlock();
            in_parallel = true;
            (*body)(index, count);
            in_parallel = false;
            lock.lock();
            if (++finished == count) changed.notify_all();
        }
    }

    static inline thread_local bool in_parallel = false;
    std::mutex mutex;
    std::condition_variable changed;
    const std::function<void(int, int)>* body = nullptr;
    int count = 0, started = 0, finished = 0;
    bool stopping = false;
    std::vector<std::thread> workers;
};

#else

struct ThreadPool {
    dnnl::stream stream(const dnnl::engine& engine) { return dnnl::stream(engine); }
};

#endif
