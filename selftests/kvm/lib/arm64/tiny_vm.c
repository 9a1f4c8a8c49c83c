// SPDX-License-Identifier: GPL-2.0-only
/*
 * The tiny guest's code, page tables and registers on arm64.
 */
#include <linux/bitfield.h>

#include "tiny_vm.h"

const struct tiny_named_mode tiny_modes[] = {
	{ "MMU off",			{ .no_paging = true } },
	{ "4K",				{ } },
	{ "4K, other half",		{ .swapped = true } },
	{ "4K, signed",			{ .pac = true } },
	{ "4K, 39 bits, signed",	{ .va_bits = 39, .pac = true } },
	{ "4K, 2M block",		{ .large = 2 } },
	{ "4K, 1G block",		{ .large = 3 } },
	{ "4K, 52 bits, signed",	{ .va_bits = 52, .pac = true } },
	{ "4K, 52 bits, 512G block",	{ .va_bits = 52, .large = 4 } },
	{ "4K, 52 bits, high block",	{ .va_bits = 52, .large = 2, .high = true } },
	{ "16K",			{ .granule = 14 } },
	{ "16K, 36 bits, 32M block",	{ .granule = 14, .va_bits = 36, .large = 2 } },
	{ "16K, 52 bits",		{ .granule = 14, .va_bits = 52 } },
	{ "64K",			{ .granule = 16 } },
	{ "64K, 42 bits, 512M block",	{ .granule = 16, .va_bits = 42, .large = 2 } },
	{ "64K, 52 bits",		{ .granule = 16, .va_bits = 52 } },
	{ "64K, 52 bits, high block",	{ 16, 52, .large = 2, .high = true } },
	{ }
};

/* "hint 25" is PACIASP, and a NOP unless SCTLR_EL1.EnIA is set. */
asm(".pushsection .rodata\n"
	"	.balign 4\n"
	"tiny_code:\n"
	"	.rept 3\n"
	"	nop\n"
	"	.endr\n"
	"	.rept " __stringify(TINY_DEPTH) "\n"
	"	bl 1f\n"
	"	.fill 4, 4, 0\n"
	"1:	hint 25\n"
	"	stp x29, x30, [sp, #-0x50]!\n"
	"	mov x29, sp\n"
	"	.endr\n"
	"	nop\n"

	"tiny_loops:\n"
	"	b .\n"
	"	b . - 4\n"
	"	mrs x1, id_aa64pfr0_el1\n"
	"	b . - 4\n"
	"	str x1, [x0]\n"
	"	b . - 4\n"
	"	wfi\n"
	"	b . - 4\n"
	".popsection\n");

extern const u32 tiny_code[], tiny_loops[][2];

static u64 entry_address(struct tiny_vm *t, gpa_t gpa)
{
	if (t->mode.granule == 16)
		return (gpa & PTE_ADDR_MASK(16)) | FIELD_PREP(PTE_ADDR_51_48, gpa >> 48);
	return (gpa & PTE_ADDR_MASK_LPA2(12)) | FIELD_PREP(PTE_ADDR_51_50_LPA2, gpa >> 50);
}

void *tiny_pte(struct tiny_vm *t, gva_t gva, int level)
{
	const struct tiny_mode *mode = &t->mode;
	gpa_t table = t->root[gva >> 55 & 1];

	gva &= BIT_ULL(mode->va_bits) - 1;
	for (int i = tiny_levels(mode->granule, mode->va_bits); ; i--) {
		u64 index = (gva >> tiny_level_shift(mode->granule, i)) % (t->page / sizeof(u64));
		u64 *pte = (u64 *)addr_gpa2hva(t->vm, table) + index;

		if (i == level)
			return pte;

		if (!*pte)
			*pte = tiny_alloc(t, t->page) | TINY_PTE_TABLE;
		table = *pte & PTE_ADDR_MASK(mode->granule);
	}
}

u64 tiny_arch_map(struct tiny_vm *t, gva_t gva, gpa_t gpa, int level, bool user)
{
	u64 entry = entry_address(t, gpa) | PTE_ATTRINDX(MT_NORMAL) | PTE_AF | PTE_VALID;

	if (level == 1)
		entry |= PTE_TYPE_PAGE;
	if (user)
		entry |= TINY_PTE_USER;
	/* Kernel mode cannot run what user mode can write. */
	if (gva == t->code)
		entry |= TINY_PTE_READ_ONLY;
	if (!(t->arch.tcr & TCR_DS))
		entry |= PTE_SHARED;

	*(u64 *)tiny_pte(t, gva, level) = entry;
	return BIT_ULL(tiny_level_shift(t->mode.granule, level));
}

void tiny_arch_clear_accessed(struct tiny_vm *t, gva_t gva)
{
	*(u64 *)tiny_pte(t, gva, 1) &= ~PTE_AF;
	t->arch.tcr |= TCR_HA;
}

/* An empty frame record and its type stand for the registers around them. */
gva_t tiny_poke_exception(struct tiny_vm *t, gva_t end, u64 ip, gva_t fp, bool user)
{
	gva_t regs = end - TINY_PT_REGS_SIZE;

	tiny_poke(t, regs + 29 * sizeof(u64), fp, 0, fp, ip, user ? PSR_MODE_EL0t : PSR_MODE_EL1h);
	tiny_poke(t, regs + TINY_PT_REGS_RECORD, 0, 0, user ? 1 : 2);
	return regs + TINY_PT_REGS_RECORD;
}

u64 tiny_tcr(bool upper, int granule, int va_bits)
{
	u64 tcr = TCR_T0SZ(va_bits) | TCR_IRGN0_WBWA | TCR_ORGN0_WBWA | TCR_SH0_INNER;

	if (upper)
		return tcr << 16 | (granule == 14 ? 1UL : granule == 12 ? 2UL : 3UL) << 30;
	return tcr | (granule == 12 ? TCR_TG0_4K : granule == 14 ? TCR_TG0_16K : TCR_TG0_64K);
}

bool tiny_has_pkvm(void)
{
	int kvm = open_kvm_dev_path_or_exit();
	int vm = __kvm_ioctl(kvm, KVM_CREATE_VM, (void *)KVM_VM_TYPE_ARM_PROTECTED);

	close(vm);
	close(kvm);
	errno = 0;
	return vm >= 0;
}

struct kvm_vcpu *tiny_add_vcpu(struct kvm_vm *vm, u32 id, u32 features)
{
	struct kvm_vcpu *vcpu = __vm_vcpu_add(vm, id);
	struct kvm_vcpu_init init;

	vm_ioctl(vm, KVM_ARM_PREFERRED_TARGET, &init);
	init.features[0] |= features;
	vcpu_ioctl(vcpu, KVM_ARM_VCPU_INIT, &init);

	vcpu_set_reg(vcpu, KVM_ARM64_SYS_REG(SYS_MAIR_EL1), DEFAULT_MAIR_EL1);
	return vcpu;
}

/* It takes time to tear down a large address space, however empty. */
struct kvm_vm *tiny_create_vm(bool high)
{
	return ____vm_create(VM_SHAPE(high ? VM_MODE_P52V48_4K : VM_MODE_P36V48_4K));
}

bool tiny_has_granule(int granule, int va_bits)
{
	static u64 mmfr0;

	if (!mmfr0) {
		struct kvm_vm *vm = tiny_create_vm(false);

		mmfr0 = vcpu_get_reg(tiny_add_vcpu(vm, 0, 0),
				     KVM_ARM64_SYS_REG(SYS_ID_AA64MMFR0_EL1));
		kvm_vm_free(vm);
	}

	if (va_bits > 48 && kvm_check_cap(KVM_CAP_ARM_VM_IPA_SIZE) < 52)
		return false;
	if (granule == 14)
		return FIELD_GET(ID_AA64MMFR0_EL1_TGRAN16, mmfr0) > (va_bits > 48);
	if (granule == 16)
		return !FIELD_GET(ID_AA64MMFR0_EL1_TGRAN64, mmfr0);
	return FIELD_GET(ID_AA64MMFR0_EL1_TGRAN4, mmfr0) == 1 ||
	       (!FIELD_GET(ID_AA64MMFR0_EL1_TGRAN4, mmfr0) && va_bits <= 48);
}

/* Not vgic_v3_setup(), which would map it for the usual kind of guest. */
static void add_gic(struct kvm_vm *vm)
{
	int gic = kvm_create_device(vm, KVM_DEV_TYPE_ARM_VGIC_V3);
	u64 dist = SZ_128M, redist = dist + SZ_64K;

	kvm_device_attr_set(gic, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, &dist);
	kvm_device_attr_set(gic, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, &redist);
	kvm_device_attr_set(gic, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL);
}

static void create_vm(struct tiny_vm *t)
{
	const struct tiny_mode *mode = &t->mode;
	u32 features = 0;

	if (tiny_has_pkvm() && !mode->refused)
		perf_guest_skip("pKVM");
	if (!mode->no_paging && !tiny_has_granule(mode->granule, mode->va_bits))
		perf_guest_skip("No such granule or size of address");
	if (mode->pac && !kvm_has_cap(KVM_CAP_ARM_PTRAUTH_ADDRESS))
		perf_guest_skip("No pointer authentication");
	if (mode->nested && !kvm_has_cap(KVM_CAP_ARM_EL2))
		perf_guest_skip("No nested virtualization");

	if (mode->pac)
		features |= BIT(KVM_ARM_VCPU_PTRAUTH_ADDRESS) | BIT(KVM_ARM_VCPU_PTRAUTH_GENERIC);
	if (mode->nested)
		features |= BIT(KVM_ARM_VCPU_HAS_EL2);

	t->vm = tiny_create_vm(mode->high);
	tiny_add_ram(t);
	t->vcpu = tiny_add_vcpu(t->vm, mode->vcpu_id, features);
	if (mode->nested)
		add_gic(t->vm);
}

void tiny_arch_create(struct tiny_vm *t)
{
	struct tiny_mode *mode = &t->mode;
	struct tiny_vm_arch *arch = &t->arch;
	u64 size, start;

	mode->granule = mode->granule ?: 12;
	mode->va_bits = mode->va_bits ?: 48;
	t->word = sizeof(u64);
	t->page = BIT(mode->granule);
	create_vm(t);

	arch->regs.pstate = TINY_DAIF | (mode->user ? PSR_MODE_EL0t : PSR_MODE_EL1h);
	arch->sctlr = TINY_SCTLR | (mode->pac ? SCTLR_EL1_EnIA : 0);
	arch->tcr = tiny_tcr(false, mode->granule, mode->va_bits) |
		    tiny_tcr(true, mode->granule, mode->va_bits) |
		    (mode->va_bits > 48 ? TCR_IPS_52_BITS : TCR_IPS_48_BITS) |
		    (mode->va_bits > 48 && mode->granule < 16 ? TCR_DS : 0);
	if (!mode->no_paging) {
		arch->sctlr |= SCTLR_ELx_M | SCTLR_ELx_C | SCTLR_ELx_I;
		t->root[0] = tiny_alloc(t, t->page);
		t->root[1] = tiny_alloc(t, t->page);
	}

	size = BIT_ULL(mode->va_bits);
	start = mode->user == mode->swapped ? -size : 0;
	tiny_map_guest(t, start + size / 2 + SZ_1G, start + size / 4 * 3,
		       BIT_ULL(tiny_level_shift(mode->granule, mode->large)),
		       mode->high ? 5ULL << 48 : 0);
	tiny_set_code(t, t->code, tiny_code, TINY_LEAF);
}

void tiny_set_leaf(struct tiny_vm *t, enum tiny_leaf leaf)
{
	tiny_set_code(t, t->leaf, tiny_loops[leaf], sizeof(tiny_loops[leaf]));
}

static bool uses_sp_el1(const struct tiny_vm_arch *arch)
{
	return (arch->regs.pstate & PSR_MODE_MASK) == PSR_MODE_EL1h;
}

void tiny_set_regs(struct kvm_vcpu *vcpu, const struct tiny_vm_arch *arch, u64 sp,
		   const u64 root[2])
{
	vcpu_set_reg(vcpu, ARM64_CORE_REG(regs.pstate), arch->regs.pstate);
	vcpu_set_reg(vcpu, ARM64_CORE_REG(regs.pc), arch->regs.pc);
	vcpu_set_reg(vcpu, ARM64_CORE_REG(regs.sp), uses_sp_el1(arch) ? arch->regs.sp : sp);
	vcpu_set_reg(vcpu, ARM64_CORE_REG(sp_el1), uses_sp_el1(arch) ? sp : arch->regs.sp);
	for (int i = 0; i < ARRAY_SIZE(arch->regs.regs); i++)
		vcpu_set_reg(vcpu, ARM64_CORE_REG(regs.regs[0]) + 2 * i, arch->regs.regs[i]);

	vcpu_set_reg(vcpu, KVM_ARM64_SYS_REG(SYS_SCTLR_EL1), arch->sctlr);
	vcpu_set_reg(vcpu, KVM_ARM64_SYS_REG(SYS_TCR_EL1), arch->tcr);
	vcpu_set_reg(vcpu, KVM_ARM64_SYS_REG(SYS_VBAR_EL1), arch->vbar);
	vcpu_set_reg(vcpu, KVM_ARM64_SYS_REG(SYS_TTBR0_EL1), root[0]);
	vcpu_set_reg(vcpu, KVM_ARM64_SYS_REG(SYS_TTBR1_EL1), root[1]);
}

void tiny_load(struct tiny_vm *t)
{
	t->arch.regs.pc = t->ip;
	t->arch.regs.regs[0] = t->target;
	t->arch.regs.regs[29] = t->fp;
	tiny_set_regs(t->vcpu, &t->arch, t->sp, t->root);
	t->loaded = true;
}

void tiny_save(struct tiny_vm *t)
{
	t->ip = vcpu_get_reg(t->vcpu, ARM64_CORE_REG(regs.pc));
	t->fp = vcpu_get_reg(t->vcpu, ARM64_CORE_REG(regs.regs[29]));
	t->sp = vcpu_get_reg(t->vcpu, uses_sp_el1(&t->arch) ? ARM64_CORE_REG(sp_el1) :
							      ARM64_CORE_REG(regs.sp));
}

void tiny_arch_get_state(struct tiny_vm *t, void *state)
{
	static const u64 ids[] = {
		ARM64_CORE_REG(sp_el1), ARM64_CORE_REG(elr_el1),
		KVM_ARM64_SYS_REG(SYS_SCTLR_EL1), KVM_ARM64_SYS_REG(SYS_TCR_EL1),
		KVM_ARM64_SYS_REG(SYS_TTBR0_EL1), KVM_ARM64_SYS_REG(SYS_TTBR1_EL1),
		KVM_ARM64_SYS_REG(SYS_PAR_EL1), KVM_ARM64_SYS_REG(SYS_ESR_EL1),
		KVM_ARM64_SYS_REG(SYS_FAR_EL1),
	};
	u64 *word = state;

	for (int i = 0; i < sizeof(struct user_pt_regs) / sizeof(u64); i++)
		*word++ = vcpu_get_reg(t->vcpu, ARM64_CORE_REG(regs.regs[0]) + 2 * i);
	for (int i = 0; i < ARRAY_SIZE(ids); i++)
		*word++ = vcpu_get_reg(t->vcpu, ids[i]);
	vcpu_events_get(t->vcpu, (struct kvm_vcpu_events *)word);
}
