// The methods of Native.java. Each passes its arguments on to the C API.

#include <jni.h>

#include <cstring>

#include "tools/runtime/graphpress.h"

namespace {

graphpress_model* ModelAt(jlong handle) { return reinterpret_cast<graphpress_model*>(handle); }

// Texts cross as UTF-8 bytes. JNI's own strings abort on a name that is not valid in its encoding.
jbyteArray ToBytes(JNIEnv* env, const char* text) {
  if (!text) return nullptr;
  const jsize length = std::strlen(text);
  const jbyteArray bytes = env->NewByteArray(length);
  if (bytes) env->SetByteArrayRegion(bytes, 0, length, reinterpret_cast<const jbyte*>(text));
  return bytes;
}

// Of a direct buffer, or null.
template <typename T>
T* Address(JNIEnv* env, jobject buffer) {
  return buffer ? static_cast<T*>(env->GetDirectBufferAddress(buffer)) : nullptr;
}

// Leaves an exception pending unless it succeeded.
bool Check(JNIEnv* env, jclass native, graphpress_status status) {
  if (status == GRAPHPRESS_OK) return true;
  const jbyteArray message = ToBytes(env, graphpress_last_error());
  const jmethodID fail = message ? env->GetStaticMethodID(native, "fail", "(I[B)V") : nullptr;
  if (fail) env->CallStaticVoidMethod(native, fail, jint{status}, message);
  return false;
}

// The type, the rank, and then each size.
jlongArray Describe(JNIEnv* env, const graphpress_tensor& tensor) {
  const jlong head[] = {tensor.type, tensor.rank};
  const jlongArray numbers = env->NewLongArray(2 + (tensor.rank > 0 ? tensor.rank : 0));
  if (!numbers) return nullptr;
  env->SetLongArrayRegion(numbers, 0, 2, head);
  if (tensor.rank > 0)
    env->SetLongArrayRegion(numbers, 2, tensor.rank, reinterpret_cast<const jlong*>(tensor.shape));
  return numbers;
}

}  // namespace

#define NATIVE(type, name) extern "C" JNIEXPORT type JNICALL Java_graphpress_runtime_Native_##name

NATIVE(jlong, load)(JNIEnv* env, jclass native, jobject graph, jboolean is_mapped_file,
                    jobject inputs, jobject outputs, jint threads) {
  graphpress_model* model;
  Check(env, native,
        graphpress_load_in_place(Address<void>(env, graph), env->GetDirectBufferCapacity(graph),
                                 is_mapped_file, Address<char>(env, inputs),
                                 Address<char>(env, outputs), threads, &model));
  return reinterpret_cast<jlong>(model);
}

NATIVE(jlong, share)(JNIEnv* env, jclass native, jlong model) {
  graphpress_model* other;
  Check(env, native, graphpress_share(ModelAt(model), nullptr, nullptr, &other));
  return reinterpret_cast<jlong>(other);
}

NATIVE(void, free)(JNIEnv*, jclass, jlong model) { graphpress_free(ModelAt(model)); }

NATIVE(void, feedBack)(JNIEnv* env, jclass native, jlong model, jint output, jint input) {
  const char* name = graphpress_input_name(ModelAt(model), input);
  Check(env, native, graphpress_feed_back(ModelAt(model), output, input, name));
}

NATIVE(void, copyState)(JNIEnv* env, jclass native, jlong from, jlong to) {
  Check(env, native, graphpress_copy_state(ModelAt(from), ModelAt(to)));
}

NATIVE(jbyteArray, name)(JNIEnv* env, jclass, jlong model, jboolean is_input, jint index) {
  const auto name_at = is_input ? graphpress_input_name : graphpress_output_name;
  return ToBytes(env, name_at(ModelAt(model), index));
}

NATIVE(jlongArray, describe)(JNIEnv* env, jclass native, jlong model, jboolean is_input,
                             jint index) {
  const auto get = is_input ? graphpress_input_spec : graphpress_get_output;
  graphpress_tensor tensor;
  return Check(env, native, get(ModelAt(model), index, &tensor)) ? Describe(env, tensor) : nullptr;
}

NATIVE(void, setInput)(JNIEnv* env, jclass native, jlong model, jint index, jint type,
                       jlongArray shape, jobject data) {
  jlong* sizes = env->GetLongArrayElements(shape, nullptr);
  if (!sizes) return;
  const graphpress_tensor tensor = {type, env->GetArrayLength(shape),
                                    reinterpret_cast<int64_t*>(sizes), Address<void>(env, data),
                                    static_cast<size_t>(env->GetDirectBufferCapacity(data))};
  const graphpress_status status = graphpress_set_input(ModelAt(model), index, &tensor);
  env->ReleaseLongArrayElements(shape, sizes, JNI_ABORT);
  Check(env, native, status);
}

NATIVE(void, run)(JNIEnv* env, jclass native, jlong model) {
  Check(env, native, graphpress_run(ModelAt(model)));
}

NATIVE(void, copyOutput)(JNIEnv* env, jclass native, jlong model, jint index, jobject data) {
  graphpress_tensor tensor;
  if (Check(env, native, graphpress_get_output(ModelAt(model), index, &tensor)) && tensor.bytes)
    std::memcpy(Address<void>(env, data), tensor.data, tensor.bytes);
}
