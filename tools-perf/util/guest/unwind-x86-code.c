// SPDX-License-Identifier: GPL-2.0
/*
 * Find an x86 guest's return address by following its code until it returns or
 * sets up a frame.  That serves prologues, epilogues, frameless code and thunks.
 */
#include <linux/kernel.h>

#include "../../../arch/x86/include/asm/insn.h"
#include "util/guest/image.h"
#include "util/guest/unwind-x86.h"

#define MAX_INSNS	512
#define MAX_BRANCHES	64
#define MAX_PUSHES	24

/* As instructions number them. */
#define INSN_SP		4
#define INSN_BP		5

/* A word that the path itself has pushed. */
struct slot {
	int				offset;
	enum { DATA, RETURN, JUMP }	kind;
	u64				return_address;
};

/* One way through the code.  Offsets are from the SP that it started with. */
struct path {
	u64			ip;
	int			sp;
	struct slot		pushed[MAX_PUSHES];
	int			nr_pushed;
	struct guest_code_rule	rule;
};

struct search {
	const struct guest_image	*image;
	int				word_size;
	int				insns_left;
	u64				branches[MAX_BRANCHES];
	int				nr_branches;
};

enum outcome { GO_ON, FOUND, DEAD_END, FORK };

static struct slot *top_slot(struct path *p)
{
	struct slot *slot = p->nr_pushed ? &p->pushed[p->nr_pushed - 1] : NULL;

	return slot && slot->offset == p->sp ? slot : NULL;
}

static enum outcome move_sp(struct path *p, s64 bytes)
{
	if (bytes < -0x10000 || bytes > 0x10000)
		return DEAD_END;

	p->sp += bytes;
	while (p->nr_pushed && p->pushed[p->nr_pushed - 1].offset < p->sp)
		p->nr_pushed--;
	return GO_ON;
}

static enum outcome push(const struct search *s, struct path *p, int kind)
{
	if (p->nr_pushed == MAX_PUSHES)
		return DEAD_END;

	p->sp -= s->word_size;
	p->pushed[p->nr_pushed++] = (struct slot){ p->sp, kind, p->ip };
	return GO_ON;
}

static enum outcome pop(const struct search *s, struct path *p, int reg)
{
	if (reg == INSN_SP)
		return DEAD_END;

	if (reg == INSN_BP && !top_slot(p)) {
		p->rule.fp_saved = true;
		p->rule.fp = p->sp;
	}
	return move_sp(p, s->word_size);
}

/* A retpoline replaces its own return address with where to jump. */
static void replace_top(struct path *p)
{
	struct slot *slot = top_slot(p);

	if (slot && slot->kind == RETURN)
		slot->kind = JUMP;
	else if (!p->nr_pushed)
		p->pushed[p->nr_pushed++] = (struct slot){ .offset = p->sp, .kind = JUMP };
}

/* Return, or make a tail call, which comes to the same. */
static enum outcome leave_function(const struct search *s, struct path *p)
{
	struct slot *slot;

	while ((slot = top_slot(p)) && slot->kind == JUMP)
		move_sp(p, s->word_size);

	if (!slot) {
		p->rule.return_address = p->sp;
		return p->sp >= 0 ? FOUND : DEAD_END;
	}

	p->ip = slot->return_address;
	return slot->kind == RETURN ? move_sp(p, s->word_size) : DEAD_END;
}

/* The frame pointer is being set: SP is at the old one, which is below the return address. */
static enum outcome enter_frame(const struct search *s, struct path *p)
{
	/* A function that is called on the way may never return. */
	for (int i = 0; i < p->nr_pushed; i++) {
		if (p->pushed[i].kind != DATA)
			return DEAD_END;
	}

	pop(s, p, INSN_BP);
	return leave_function(s, p);
}

/* The register in ModR/M's reg field, and the one in its r/m field or -1 for memory. */
static int modrm_reg(const struct insn *insn)
{
	return X86_MODRM_REG(insn->modrm.value) + (X86_REX_R(insn->rex_prefix.value) ? 8 : 0);
}

static int modrm_rm(const struct insn *insn)
{
	if (X86_MODRM_MOD(insn->modrm.value) != 3)
		return -1;
	return X86_MODRM_RM(insn->modrm.value) + (X86_REX_B(insn->rex_prefix.value) ? 8 : 0);
}

/* Is the memory operand SP plus a constant? */
static bool addresses_sp(const struct insn *insn)
{
	return insn->sib.nbytes && insn->sib.bytes[0] == 0x24 &&
	       !X86_REX_B(insn->rex_prefix.value) && !X86_REX_X(insn->rex_prefix.value);
}

static enum outcome move(const struct search *s, struct path *p, int to, int from)
{
	if (to == INSN_BP && from == INSN_SP)
		return enter_frame(s, p);
	return to == INSN_SP ? DEAD_END : GO_ON;
}

static enum outcome execute(const struct search *s, struct path *p, const struct insn *insn)
{
	int op = insn->opcode.bytes[0], ext = X86_MODRM_REG(insn->modrm.value);
	int op_reg = (op & 7) + (X86_REX_B(insn->rex_prefix.value) ? 8 : 0);
	int reg = modrm_reg(insn), rm = modrm_rm(insn);
	s64 imm = insn->immediate.value;
	/* A branch from a module into the kernel. */
	bool unresolved = s->image->is_module && !imm;

	if (insn->vex_prefix.nbytes)
		return GO_ON;

	switch (op) {
	case 0x0f:
		switch (insn->opcode.bytes[1]) {
		case 0x80 ... 0x8f:	/* Jcc */
			return FORK;
		case 0x07:		/* SYSRET */
		case 0x0b:		/* UD2 */
		case 0x35:		/* SYSEXIT */
		case 0xb9:		/* UD1 */
			return DEAD_END;
		default:
			return GO_ON;
		}
	case 0x01: case 0x09: case 0x21: case 0x29: case 0x31: case 0xc7:
		/* ADD, OR, AND, SUB, XOR and MOV to r/m */
		return rm == INSN_SP ? DEAD_END : GO_ON;
	case 0x03: case 0x0b: case 0x23: case 0x2b: case 0x33:
		/* The first five from r/m */
		return reg == INSN_SP ? DEAD_END : GO_ON;
	case 0x50 ... 0x57: case 0x68: case 0x6a: case 0x9c:
		return push(s, p, DATA);
	case 0x58 ... 0x5f:
		return pop(s, p, op_reg);
	case 0x8f:
		return pop(s, p, rm);
	case 0x9d:
		return pop(s, p, -1);
	case 0x70 ... 0x7f: case 0xe0 ... 0xe3:
		/* Jcc and LOOP */
		return FORK;
	case 0x81: case 0x83:
		/* With an immediate: 0 is ADD, 5 is SUB and 7 is CMP */
		if (rm != INSN_SP || ext == 7)
			return GO_ON;
		return ext == 0 ? move_sp(p, imm) : ext == 5 ? move_sp(p, -imm) : DEAD_END;
	case 0x87:	/* XCHG */
		return reg == INSN_SP || rm == INSN_SP ? DEAD_END : GO_ON;
	case 0x89:
		if (addresses_sp(insn) && !insn->displacement.value)
			replace_top(p);
		return move(s, p, rm, reg);
	case 0x8b:
		return move(s, p, reg, rm);
	case 0x8d:	/* LEA */
		if (reg != INSN_SP)
			return GO_ON;
		return addresses_sp(insn) ? move_sp(p, insn->displacement.value) : DEAD_END;
	case 0xbc:	/* MOV from an immediate */
		return move(s, p, op_reg, -1);
	case 0xc2: case 0xc3:
		return leave_function(s, p);
	case 0xe8:	/* CALL */
		if (unresolved)
			return GO_ON;
		if (push(s, p, RETURN) != GO_ON)
			return DEAD_END;
		p->ip += imm;
		return GO_ON;
	case 0xe9: case 0xeb:
		if (unresolved && op == 0xe9)
			return leave_function(s, p);
		p->ip += imm;
		return GO_ON;
	case 0xff:
		/* An indirect jump that is indexed is a switch, and stays in the function. */
		if (ext == 4 && !insn->sib.nbytes)
			return leave_function(s, p);
		return ext == 6 ? push(s, p, DATA) : ext < 2 ? GO_ON : DEAD_END;
	case 0x60: case 0x61: case 0x9a: case 0xc8 ... 0xcc: case 0xcf: case 0xd6: case 0xea:
		/* PUSHA, POPA, ENTER, LEAVE, far branches, traps and IRET */
		return DEAD_END;
	default:
		return GO_ON;
	}
}

static bool first_visit(struct search *s, u64 ip)
{
	for (int i = 0; i < s->nr_branches; i++) {
		if (s->branches[i] == ip)
			return false;
	}

	if (s->nr_branches == MAX_BRANCHES)
		return false;

	s->branches[s->nr_branches++] = ip;
	return true;
}

/* The stack has one layout at each instruction, so any path that gets out will do. */
static bool follow(struct search *s, struct path p, struct guest_code_rule *rule)
{
	while (s->insns_left-- > 0) {
		const struct guest_section *code = guest_image__code(s->image, p.ip);
		struct insn insn;
		u64 offset;

		if (!code)
			return false;

		offset = p.ip - code->addr;
		if (insn_decode(&insn, code->data + offset,
				min_t(u64, code->size - offset, MAX_INSN_SIZE),
				s->word_size == sizeof(u64) ? INSN_MODE_64 : INSN_MODE_32))
			return false;

		p.ip += insn.length;

		switch (execute(s, &p, &insn)) {
		case FOUND:
			*rule = p.rule;
			return true;
		case FORK:
			if (!first_visit(s, p.ip))
				return false;
			if (follow(s, p, rule))
				return true;
			p.ip += insn.immediate.value;
			break;
		case GO_ON:
			break;
		case DEAD_END:
		default:
			return false;
		}
	}
	return false;
}

enum guest_step guest_x86__step_code(const struct guest_cursor *c, struct guest_cursor *next)
{
	struct guest_site *site = c->site;

	if (!site || c->image->e_machine != guest_cursor__e_machine(c))
		return GUEST_STEP_NO_RULE;

	if (!site->code_done) {
		struct path path = { .ip = site->addr + !c->frame.exact };
		struct search search = {
			.image		= c->image,
			.word_size	= c->word_size,
			.insns_left	= MAX_INSNS,
		};

		site->code.known = follow(&search, path, &site->code);
		site->code_done = true;
	}

	if (!site->code.known)
		return GUEST_STEP_NO_RULE;

	if (!guest_cursor__read(c, c->sp + site->code.return_address, &next->frame.ip))
		return GUEST_STEP_NO_STACK;

	if (site->code.fp_saved)
		guest_cursor__restore(next, PERF_REG_X86_BP, c->sp + site->code.fp);

	next->sp = c->sp + site->code.return_address + c->word_size;
	return GUEST_STEP_OK;
}
