# Builds the stand-ins: make CUDA=<folder with NVIDIA's include/ and lib/stubs/> OUT=<folder>.
# Each folder of OUT is one entry of a library search path.

KERNELS := $(wildcard ../../kernels/*.cu ../../kernels/*.cuh)
CXXFLAGS := -std=c++20 -O1 -fPIC -fno-semantic-interposition -Wall -Wextra -Werror -Wno-unknown-pragmas \
	-isystem $(CUDA)/include
# An index that overflows, or a shared array that is overrun, stops the test.
CHECKS := -fsanitize=signed-integer-overflow,shift,bounds,integer-divide-by-zero -fsanitize-undefined-trap-on-error
COMMON := $(foreach name,f32.kernels f64.kernels f16.kernels bf16.kernels grid script,$(OUT)/$(name).o)

all: $(foreach major,11 12 13,$(OUT)/driver$(major)/libcuda.so.1 $(OUT)/toolkit$(major)/libcublas.so) \
	$(OUT)/nvidia-driver/libcuda.so.1

.SECONDARY:

$(OUT)/%.kernels.o: kernels.cpp stand_in.h $(KERNELS)
	$(CXX) $(CXXFLAGS) $(CHECKS) -DELEMENT_$(shell echo $* | tr a-z A-Z) -DELEMENT_NAME='"$*"' -c $< -o $@

$(OUT)/%.o: %.cpp stand_in.h
	$(CXX) $(CXXFLAGS) -c $< -o $@

$(OUT)/version%.o: version.cpp stand_in.h
	$(CXX) $(CXXFLAGS) -DSTAND_IN_CUDA=$* -c $< -o $@

$(OUT)/release%.o: release.cpp
	$(CXX) $(CXXFLAGS) -DSTAND_IN_RELEASE=$* -c $< -o $@

$(OUT)/lt%.o: release.cpp
	$(CXX) $(CXXFLAGS) -DSTAND_IN_RELEASE=$* -DSTAND_IN_LT -c $< -o $@

$(OUT)/driver%/libcuda.so.1: $(OUT)/driver.o $(OUT)/version%.o $(COMMON)
	mkdir -p $(@D)
	$(CXX) -shared -Wl,-soname,libcuda.so.1,-z,nodelete $^ -o $@

# $(call cublas,FOLDER,MAJOR,MINOR,MISSING): cuBLAS and its cuBLASLt, without the function MISSING. As in NVIDIA's, a
# cuBLASLt on LD_LIBRARY_PATH goes before the one in the folder.
define cublas
all: $(OUT)/$1/libcublas.so.$2
$(OUT)/$1/libcublas.so.$2: $(OUT)/cublas.o $(OUT)/release$(2)0$(3)01.o $(OUT)/lt$(2)0$(3)01.o \
		$(OUT)/driver12/libcuda.so.1
	mkdir -p $$(@D)
	echo '{ local: $4; };' >$$(@D)/missing
	$(CXX) -shared -Wl,-soname,libcublasLt.so.$2,--version-script,$$(@D)/missing $$(word 3,$$^) -o $$(@D)/libcublasLt.so.$2
	$(CXX) -shared -Wl,-soname,$$(@F),--version-script,$$(@D)/missing,-z,lazy,--no-as-needed \
		-Wl,--enable-new-dtags,-rpath,'$$$$ORIGIN' $$(filter-out $(OUT)/lt%,$$^) $$(@D)/libcublasLt.so.$2 -o $$@
endef
$(foreach major,11 12 13,$(eval $(call cublas,toolkit$(major),$(major),0,none)))
$(eval $(call cublas,wheel12,12,4,none))
$(eval $(call cublas,incomplete12,12,1,cublasDdot_v2))
$(eval $(call cublas,unresolved12,12,2,cublasLtGetVersion))

# Only a toolkit has the name without a version.
$(OUT)/toolkit%/libcublas.so:
	mkdir -p $(@D)
	ln -sf libcublas.so.$* $@

# NVIDIA's link-time stub.
$(OUT)/nvidia-driver/libcuda.so.1:
	mkdir -p $(@D)
	cp $(CUDA)/lib/stubs/libcuda.so $@
