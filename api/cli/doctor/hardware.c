/* SPDX-License-Identifier: Apache-2.0 */
/* Judges the GPUs, their links and the NICs from the chart. */
#include <stdlib.h>
#include <string.h>

#include "api/cli/doctor/doctor.h"

/* What stops a CUDA group is no error for a server that has asked for the host backend. */
static enum doctor_level stops(const struct doctor_chart *chart, cordee_backend backend)
{
    return chart->config.backend == CORDEE_BACKEND_HOST && backend == CORDEE_BACKEND_CUDA
               ? DOCTOR_WARNING
               : DOCTOR_ERROR;
}

/* cuInit() also fails on a healthy machine that merely has no GPU for this process. */
static bool driver_is_broken(const char *error)
{
    return strstr(error, "cuInit failed") && !strstr(error, "CUDA_ERROR_NO_DEVICE") &&
           !strstr(error, "CUDA_ERROR_INVALID_DEVICE") && !strstr(error, "CUDA_ERROR_STUB_LIBRARY");
}

static void judge_absence(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    const struct doctor_gpus *gpus = &chart->gpus;
    bool wanted = chart->config.backend == CORDEE_BACKEND_CUDA;
    bool unexplained = gpus->count && CD_HAVE_CUDA && !getenv("CUDA_VISIBLE_DEVICES");

    if (unexplained || driver_is_broken(gpus->cuda_error))
        doctor_advise(findings, stops(chart, CORDEE_BACKEND_CUDA),
                      "Check that libcuda matches the kernel's driver, that nvidia-uvm is loaded "
                      "and, with NVSwitch, that nvidia-fabricmanager runs.",
                      "CUDA does not start: %s", gpus->cuda_error);
    else if (gpus->count)
        doctor_advise(findings, wanted ? DOCTOR_ERROR : DOCTOR_WARNING,
                      CD_HAVE_CUDA ? "Name one of them in CUDA_VISIBLE_DEVICES, or unset it."
                                   : "Install a build of Cordee that has the CUDA backend.",
                      "there are GPUs, but the cuda backend cannot use them: %s", gpus->cuda_error);
    else
        doctor_advise(findings, wanted ? DOCTOR_ERROR : DOCTOR_NOTE,
                      "Use the host backend, or install the NVIDIA driver; a container also needs "
                      "--gpus.",
                      "the cuda backend cannot run: %s", gpus->cuda_error);
}

static void judge_compute_mode(const struct doctor_chart *chart, int device,
                               struct doctor_findings *findings)
{
    const struct doctor_gpu *gpu = &chart->gpus.items[device];

    if (gpu->compute_mode == CD_NVML_COMPUTE_PROHIBITED)
        doctor_advise(
            findings, stops(chart, CORDEE_BACKEND_CUDA), "Run nvidia-smi -c DEFAULT as root.",
            "GPU %d (%s) is in the compute mode that admits no process", device, gpu->uuid);
    else if (gpu->compute_mode == CD_NVML_COMPUTE_EXCLUSIVE && !gpu->mps)
        doctor_advise(findings, DOCTOR_NOTE,
                      "Give each rank a GPU of its own, and run this check before the server.",
                      "GPU %d (%s) admits only one process", device, gpu->uuid);
}

void doctor_check_gpus(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    static const char *const look = "Look for Xid errors in dmesg, and try nvidia-smi.";
    const struct doctor_gpus *gpus = &chart->gpus;

    if (*gpus->survey_error) {
        doctor_advise(findings, stops(chart, CORDEE_BACKEND_CUDA), look,
                      "the query of the NVIDIA driver failed: %s", gpus->survey_error);
        return;
    }
    if (!gpus->visible)
        judge_absence(chart, findings);
    else if (*gpus->cuda_error)
        doctor_advise(findings, stops(chart, CORDEE_BACKEND_CUDA), look, "GPU %d: %s",
                      gpus->visible, gpus->cuda_error);
    else
        doctor_approve(findings, "CUDA shows %d of the %d GPUs listed", gpus->visible, gpus->count);
    if (*gpus->nvml_error)
        doctor_advise(findings, DOCTOR_WARNING, look, "%s", gpus->nvml_error);
    if (*gpus->nvml_missing && gpus->count)
        doctor_advise(
            findings, DOCTOR_WARNING,
            "Install libnvidia-ml. A container needs the driver's \"utility\" capability.",
            "could not tell of NVLink or MIG, and Xid errors go unseen: %s", gpus->nvml_missing);
    if (gpus->more)
        doctor_advise(findings, DOCTOR_NOTE, "Choose others with CUDA_VISIBLE_DEVICES.",
                      "only the first %d GPUs were checked", DOCTOR_MAX_GPUS);
    for (int device = 0; device < gpus->visible; device++)
        judge_compute_mode(chart, device, findings);
}

void doctor_check_mig(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    int whole = 0;

    for (int i = 0; i < chart->gpus.count; i++) {
        const struct doctor_gpu *gpu = &chart->gpus.items[i];

        whole += gpu->managed && !gpu->mig;
        if (gpu->mig)
            doctor_advise(findings, DOCTOR_WARNING,
                          "For tensor parallelism, use whole GPUs: nvidia-smi -mig 0, as root.",
                          "%s is in MIG mode, so its ranks cannot use NVLink", gpu->uuid);
        else if (!gpu->managed && !*chart->gpus.nvml_missing)
            doctor_advise(findings, DOCTOR_NOTE, "See nvidia-smi -L.",
                          "could not tell whether %s is in MIG mode: NVML does not show it",
                          gpu->uuid);
    }
    if (whole && whole == chart->gpus.count)
        doctor_approve(findings, "no GPU is in MIG mode");
}

void doctor_check_mps(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    if (!chart->gpus.visible)
        return;
    if (chart->gpus.items[0].mps)
        doctor_advise(findings, DOCTOR_NOTE, "Keep MPS only if processes must share a GPU.",
                      "MPS is on, so a rank that is killed in mid-kernel can hang the others");
    else if (chart->gpus.visible == 1)
        doctor_advise(findings, DOCTOR_NOTE,
                      "For several ranks on it, start nvidia-cuda-mps-control -d, or run them in "
                      "one process.",
                      "MPS is off, so processes take turns on the one GPU, for milliseconds each");
    else
        doctor_approve(findings, "MPS is off, which suits a GPU for each rank");
}

void doctor_check_nvlink(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    static const char *const inspect =
        "See nvidia-smi nvlink -s. Check the bridges, or with NVSwitch, nvidia-fabricmanager.";
    const struct doctor_gpus *gpus = &chart->gpus;
    int count = gpus->visible ? gpus->visible : gpus->count;

    if (*gpus->nvml_missing)
        return;
    for (int i = 0; i < count; i++) {
        const cordee_nvlink *nvlink = &gpus->items[i].nvlink;

        if (nvlink->state == CORDEE_LINK_UNKNOWN)
            doctor_advise(findings, DOCTOR_NOTE, "See nvidia-smi nvlink -s.",
                          "could not tell the speed of %s: %s", gpus->items[i].uuid,
                          nvlink->reason);
        else if (nvlink->active < nvlink->links)
            doctor_advise(findings, count > 1 ? DOCTOR_WARNING : DOCTOR_NOTE, inspect, "%s",
                          nvlink->reason);
    }
    if (count < 2)
        return;
    if (gpus->mesh.state == CORDEE_LINK_UP)
        doctor_approve(findings, "NVLink joins every pair of the %d GPUs", count);
    else if (gpus->mesh.state == CORDEE_LINK_UNKNOWN)
        doctor_advise(findings, DOCTOR_NOTE, "See nvidia-smi topo -m.",
                      "could not tell which GPUs NVLink joins: %s", gpus->mesh.reason);
    else if (gpus->mesh.state == CORDEE_LINK_DOWN)
        doctor_advise(findings, DOCTOR_WARNING, inspect, "%s", gpus->mesh.reason);
    else
        doctor_advise(findings, DOCTOR_NOTE,
                      gpus->mesh.bridged ? "Keep each group within a bridged pair."
                                         : "Expect the speed of PCIe between them.",
                      "%s", gpus->mesh.reason);
}

static void judge_pair(const struct doctor_chart *chart, const struct doctor_pair *pair,
                       struct doctor_findings *findings)
{
    if (pair->outcome == DOCTOR_FAILED)
        doctor_advise(
            findings, stops(chart, pair->backend),
            pair->backend == CORDEE_BACKEND_CUDA
                ? "Mend the cause, or leave the GPU out of CUDA_VISIBLE_DEVICES. Look for "
                  "Xid errors in dmesg."
                : "Mend the cause; another finding may say how.",
            "a group of %s failed: %s", doctor_pair_name(pair).text, pair->error);
    else if (*pair->fallback)
        doctor_advise(findings, DOCTOR_WARNING,
                      "Results stay right, but come slower. If peer access should work, turn off "
                      "PCIe ACS or set the IOMMU to pass-through.",
                      "%s fall back to staging through host memory: %s",
                      doctor_pair_name(pair).text, pair->fallback);
}

void doctor_check_peers(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    int clean = 0;

    for (int i = 0; i < chart->pairs_tried; i++) {
        judge_pair(chart, &chart->pairs[i], findings);
        clean += chart->pairs[i].outcome == DOCTOR_PASSED && !*chart->pairs[i].fallback;
    }
    if (chart->pairs_tried < chart->pair_count)
        doctor_advise(findings, DOCTOR_WARNING,
                      *chart->config_error ? "Mend the settings first."
                                           : "Set TMPDIR to a folder that can be written.",
                      "the self-test could not be run");
    else if (clean == chart->pair_count)
        doctor_approve(findings, "every pair passed the self-test");
}

void doctor_check_domains(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    int reach = doctor_reach(chart), gpus = chart->gpus.visible;

    if (gpus < 2 || !reach)
        return;
    if (reach == gpus)
        doctor_approve(findings, "all %d GPUs reach each other by load and store", gpus);
    else
        doctor_advise(findings, DOCTOR_NOTE,
                      "A group across domains is staged; keep each within one where you can.",
                      "the GPUs form %d domains of %d that reach each other by load and store",
                      gpus / reach, reach);
}

/* A group never uses a NIC, so none of this is an error. */
void doctor_check_nics(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    const cordee_nic *first = &chart->first_nic;

    if (first->state == CORDEE_LINK_UP)
        doctor_approve(findings, "the first active NIC is %s, at %.5g GB/s", first->name,
                       first->gbs);
    else if (first->state == CORDEE_LINK_NONE)
        doctor_approve(findings, "%s, and a group needs none", first->reason);
    else if (!chart->nic_count)
        doctor_advise(findings, DOCTOR_NOTE, "Mount sysfs, or name its folder with --sysfs.",
                      "could not tell whether there are NICs: %s", first->reason);

    for (int i = 0; i < chart->nic_count; i++) {
        const cordee_nic *nic = &chart->nics[i];

        if (nic->state == CORDEE_LINK_UNKNOWN)
            doctor_advise(findings, DOCTOR_NOTE, "See ibstat.",
                          "could not tell the speed of %s: %s", nic->name, nic->reason);
        else if (*nic->reason)
            doctor_advise(findings, nic->active ? DOCTOR_NOTE : DOCTOR_WARNING,
                          "If it should be up, check the cable, the switch and the subnet manager.",
                          "%s", nic->reason);
        if (*nic->atomics_reason)
            doctor_advise(findings, DOCTOR_NOTE, "See lspci; ConnectX-8 and newer have them.",
                          "could not tell whether %s has fast atomics: %s", nic->name,
                          nic->atomics_reason);
    }
}
