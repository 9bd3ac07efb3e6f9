// Two PrivateUse1 devices, whose queues are in Python.
#include <c10/core/impl/DeviceGuardImplInterface.h>
using namespace c10;

static double (*call)(const char* what, long number);

struct Guard : impl::NoOpDeviceGuardImpl<DeviceType::PrivateUse1> {
  Device getDevice() const override { return Device(type(), 0); }
  Device exchangeDevice(Device) const override { return getDevice(); }
  DeviceIndex deviceCount() const noexcept override { return 2; }
  Stream getStream(Device device) const noexcept override { return Stream(Stream::DEFAULT, device); }
  void synchronizeDevice(DeviceIndex index) const override { call("drain", index); }
  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    *event = (void*)(long)call("record", stream.device_index());
  }
  bool queryEvent(void* event) const override { return call("query", (long)event); }
  void synchronizeEvent(void* event) const override { call("reached", (long)event); }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return 1e3 * (call("reached", (long)end) - call("reached", (long)start));
  }
};

extern "C" void install(decltype(call) callback) {
  call = callback;
  impl::registerDeviceGuard(DeviceType::PrivateUse1, new Guard);
}
